load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "llvm",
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
        "@llvm",
    ],
)
