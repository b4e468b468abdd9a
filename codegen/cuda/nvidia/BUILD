load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test")

package(default_visibility = ["//codegen/cuda:__subpackages__"])

cc_library(
    name = "api",
    hdrs = ["api.h"],
)

cc_library(
    name = "nvidia",
    srcs = [
        "compiler.cc",
        "cublas.cc",
        "cudnn.cc",
        "libraries.cc",
    ],
    hdrs = [
        "compiler.h",
        "libraries.h",
        "operation.h",
    ],
    visibility = [
        "//codegen/cuda:__subpackages__",
        "//runtime/python:__pkg__",
    ],
    deps = [
        ":api",
        "//codegen/cache",
        "//codegen/cpu:parallel_for",
        "//codegen/cuda:library_call",
        "//graph",
        "@abseil",
    ],
)

pytest_test(
    name = "api_test",
    size = "small",
    srcs = ["api_test.py"],
    data = ["api.h"],
)
