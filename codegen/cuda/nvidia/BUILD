load("//tools/bazel:cc.bzl", "cc_library", "cc_test")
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
        "cubin_cache.cc",
        "cublas.cc",
        "cudnn.cc",
        "libraries.cc",
    ],
    hdrs = [
        "compiler.h",
        "cubin_cache.h",
        "libraries.h",
        "operation.h",
    ],
    deps = [
        ":api",
        "//codegen/cpu:parallel_for",
        "//codegen/cuda:library_call",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "cubin_cache_test",
    size = "small",
    srcs = ["cubin_cache_test.cc"],
    tags = [
        "noasan",
        "notsan",
    ],
    deps = [
        ":nvidia",
        "//codegen/cuda/testing:fixture",
        "@googletest//:gtest_main",
    ],
)

pytest_test(
    name = "api_test",
    size = "small",
    srcs = ["api_test.py"],
    data = ["api.h"],
)
