load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "@abseil",
    ],
)

# PyTorch's rules for sizes, strides and dtypes.
cc_library(
    name = "rules",
    srcs = [
        "layout.cc",
        "promotion.cc",
        "shape.cc",
    ],
    hdrs = [
        "layout.h",
        "promotion.h",
        "rejection.h",
        "shape.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":program",
        "//graph",
        "@abseil",
    ],
)

# What rows are written in.
cc_library(
    name = "row",
    srcs = [
        "expr.cc",
        "memory.cc",
        "row.cc",
    ],
    hdrs = [
        "expr.h",
        "memory.h",
        "row.h",
    ],
    deps = [
        ":program",
        ":rules",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "ops",
    srcs = glob([
        "gradients/*.cc",
        "ops/*.cc",
    ]),
    hdrs = glob([
        "gradients/*.h",
        "ops/*.h",
    ]),
    # Rows run once per recorded op, so their size and build time matter more than their speed.
    copts = ["-O1"],
    deps = [
        ":row",
        "@abseil",
    ],
)

cc_library(
    name = "aten",
    srcs = [
        "lower.cc",
        "op_table.cc",
    ],
    hdrs = [
        "lower.h",
        "op_table.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":ops",
        ":program",
        ":row",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "aten_test",
    srcs = [
        "layout_test.cc",
        "lower_test.cc",
        "op_table_test.cc",
        "test_program.h",
    ],
    deps = [
        ":aten",
        ":program",
        ":rules",
        "//graph",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)
