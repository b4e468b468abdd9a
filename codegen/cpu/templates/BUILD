load("//tools/bazel:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "templates",
    srcs = [
        "attention.cc",
        "convolution.cc",
        "depthwise.cc",
        "depthwise.h",
        "matmul.cc",
        "packing.cc",
        "padded_input.cc",
        "padded_input.h",
        "window.cc",
        "window.h",
        "winograd.cc",
        "winograd.h",
        "winograd_plan.cc",
        "winograd_plan.h",
    ],
    hdrs = [
        "attention.h",
        "convolution.h",
        "matmul.h",
        "packing.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":product",
        ":template",
        "@abseil",
    ],
)

cc_library(
    name = "template",
    hdrs = ["template.h"],
    deps = [
        "//codegen/cpu:target",
        "//codegen/kernel",
        "@abseil",
    ],
)

# Matrix products, from the register tile up to the division among threads.
cc_library(
    name = "product",
    srcs = [
        "dot.cc",
        "fold.cc",
        "gemm.cc",
        "gemm_plan.cc",
        "lookahead.cc",
        "panel.cc",
        "scaled_rows.cc",
        "tile.cc",
        "work.cc",
    ],
    hdrs = [
        "dot.h",
        "fold.h",
        "gemm.h",
        "gemm_plan.h",
        "lookahead.h",
        "panel.h",
        "scaled_rows.h",
        "tile.h",
        "work.h",
    ],
    deps = [
        ":template",
        "//codegen/cpu:target",
        "//codegen/kernel",
        "@abseil",
    ],
)

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.cc"],
    hdrs = ["harness.h"],
    deps = [
        ":product",
        ":templates",
        "//codegen/cpu/testing:runner",
    ],
)

cc_test(
    name = "templates_test",
    srcs = ["templates_test.cc"],
    deps = [
        ":harness",
        "@googletest//:gtest_main",
    ],
)

cc_binary(
    name = "benchmark",
    testonly = True,
    srcs = ["benchmark.cc"],
    deps = [
        ":harness",
        ":product",
        "//codegen/cpu:parallel_for",
        "@abseil",
    ],
)
