load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "python_cc_test")

cc_library(
    name = "recording",
    srcs = [
        "arguments.cc",
        "call_checks.cc",
        "call_checks.h",
        "dispatch_scope.cc",
        "dispatch_scope.h",
        "excerpt.cc",
        "joint.cc",
        "op_log.cc",
        "op_log.h",
        "op_log_compound.cc",
"op_log_measurements.cc", "preview.cc", "preview.h",
        "operator.cc",
        "probe.cc",
        "probe.h",
        "recordable.cc",
        "recorder.cc",
        "recording.cc",
        "script_function.cc",
        "script_function.h",
        "stand_in.cc",
        "sym_int.cc",
        "symbols.cc",
        "symbols.h",
    ],
    hdrs = [
        "arguments.h",
        "compound.h",
        "excerpt.h",
        "joint.h",
        "operator.h",
        "recordable.h",
        "recorder.h",
        "recording.h",
        "stand_in.h",
        "sym_int.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//bridge/python:ref",
        "//bridge/torch",
        "//graph",
        "//graph/aten",
        "//graph/aten:program",
        "//graph/aten:rules",
        "@abseil",
        "@python//:headers",
    ],
)

python_cc_test(
    name = "recorder_test",
    srcs = ["recorder_test.cc"],
    deps = [
        ":recording",
        "//bridge/torch",
        "//bridge/torch:testing",
    ],
)
