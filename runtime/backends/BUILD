load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test")

cc_library(
    name = "backends",
    srcs = [
        "aten_call.cc",
        "aten_call.h",
        "aten_graph.cc",
        "aten_graph.h",
        "aten_host.cc",
        "aten_host.h",
        "checkpoint.cc",
        "checkpoint.h",
        "control_flow.cc",
        "control_flow.h",
        "footprint.cc",
        "footprint.h",
        "fx_module.cc",
        "interpreter.cc",
        "journal.cc",
        "native_graph.cc",
        "native_graph.h",
        "plans.cc",
        "plans.h",
        "sized_graph.cc",
        "sized_graph.h",
        "split_graph.cc",
        "user_graph.cc",
        "verified_graph.cc",
    ] + glob(
        [
            "training/*.cc",
            "training/*.h",
        ],
        exclude = ["training/barriers.h"],
    ),
    hdrs = [
        "backends.h",
        "compiled_graph.h",
        "fx_module.h",
        "interpreter.h",
        "journal.h",
        "split_graph.h",
        "training/barriers.h",
        "verified_graph.h",
    ],
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//bridge/python:ref",
        "//bridge/torch",
        "//codegen:compile",
        "//codegen/backward",
        "//codegen/cpu:parallel_for",
        "//codegen/plan",
        "//graph",
        "//graph/aten",
        "//graph/aten:program",
        "//tracer/recording",
        "@abseil",
        "@python//:headers",
    ],
)

pytest_test(
    name = "backends_test",
    srcs = [
        "backends_test.py",
        "//runtime/backends/testing:harness.py",
    ],
    deps = ["//runtime/backends/testing:_harness"],
)
