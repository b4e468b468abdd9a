load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "runner",
    testonly = True,
    srcs = ["runner.cc"],
    hdrs = ["runner.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        "//codegen/cpu:jit",
        "//codegen/cpu:parallel_for",
        "//codegen/cpu:target",
        "//codegen/kernel",
    ],
)

cc_library(
    name = "each_isa",
    testonly = True,
    hdrs = ["each_isa.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        "//codegen/cpu:target",
        "@googletest//:gtest",
    ],
)
