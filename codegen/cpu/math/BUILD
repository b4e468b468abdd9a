load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "math",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen/cpu:__pkg__"],
    deps = [
        "//codegen/cpu:target",
        "//codegen/kernel",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "math_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//codegen/cpu/testing:each_isa",
        "//codegen/cpu/testing:runner",
        "//oracle:interpreter",
        "@googletest//:gtest_main",
    ],
)
