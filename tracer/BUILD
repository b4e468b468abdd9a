load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "python_cc_test")

library_version("0.1.0")

cc_library(
    name = "code",
    srcs = ["code.cc"],
    hdrs = ["code.h"],
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//bridge/python:frame_hook",
        "//bridge/python:ref",
        "//bytecode",
        "@python//:headers",
    ],
)

# One target, because the interpreter, the object model and the models of builtins call each other.
cc_library(
    name = "tracer",
    srcs = [
        "break_reason.cc",
        "conditions.cc",
        "directives.cc",
        "number_history.cc",
        "rebuild.cc",
        "rebuild.h",
        "trace.cc",
    ] + glob([
        "builtins/*",
        "model/*",
        "opcodes/*",
        "state/*",
    ]),
    hdrs = [
        "break_reason.h",
        "conditions.h",
        "directives.h",
        "number_history.h",
        "trace.h",
        "trace_observer.h",
        "trace_settings.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":code",
        "//bridge/python:frame_hook",
        "//bridge/python:layout",
        "//bridge/python:ref",
        "//bridge/torch",
        "//bytecode",
        "//graph",
        "//graph/aten:program",
        "//guards",
        "//side_effects",
        "//tracer/recording",
        "@abseil",
        "@python//:headers",
    ],
)

python_cc_test(
    name = "break_reason_test",
    srcs = ["break_reason_test.cc"],
    deps = [":tracer"],
)

readme_test(deps = [
    ":tracer",
    "//bridge/torch",
    "@python//:embed",
])
