load("//tools/bazel:cc.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools/bazel:python.bzl", "pytest_test")

package(default_visibility = ["//codegen/cuda:__subpackages__"])

cc_library(
    name = "target",
    hdrs = ["target.h"],
)

cc_library(
    name = "library_call",
    hdrs = ["library_call.h"],
    deps = ["//graph"],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":library_call",
        ":target",
        "//codegen/cuda/loops",
        "//codegen/cuda/passes",
        "//codegen/cuda/source",
        "//codegen/fusion",
        "//codegen/passes",
        "//codegen/plan:host_launch",
        "//codegen/plan:placement",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "plan",
    srcs = [
        "device.cc",
        "plan.cc",
        "replays.cc",
        "replays.h",
        "sized_program.cc",
        "sized_program.h",
    ],
    hdrs = [
        "device.h",
        "plan.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":program",
        "//codegen/cuda/nvidia",
        "//codegen/cuda/source",
        "//codegen/plan:host",
        "//graph",
        "@abseil",
    ],
)

cc_binary(
    name = "compile_graphs",
    srcs = ["compile_graphs.cc"],
    deps = [
        ":program",
        "//codegen/cuda/nvidia",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "cuda_test",
    srcs = [
        "plan_test.cc",
        "schedules_test.cc",
    ],
    tags = [
        "noasan",
        "notsan",
    ],
    deps = [
        ":plan",
        "//codegen/cuda/testing:fixture",
        "//codegen/cuda/testing:graphs",
        "//oracle:generator",
        "//oracle:trial",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)

pytest_test(
    name = "models_test",
    size = "large",
    srcs = ["models_test.py"],
    data = [
        ":compile_graphs",
        "@nvrtc",
    ],
    deps = [
        "//runtime/python:cdynamo",
        "//tools/benchmarks:models",
    ],
)
