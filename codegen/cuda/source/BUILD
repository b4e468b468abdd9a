load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//codegen/cuda:__subpackages__"])

cc_library(
    name = "source",
    srcs = [
        "expressions.cc",
        "expressions.h",
        "facts.cc",
        "facts.h",
        "helpers.cc",
        "helpers.h",
        "printer.cc",
    ],
    hdrs = ["printer.h"],
    deps = [
        "//codegen/cuda:target",
        "//codegen/kernel",
        "//graph",
        "@abseil",
    ],
)
