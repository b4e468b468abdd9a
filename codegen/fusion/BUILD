load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "schedule",
    srcs = [
        "loop_nest.cc",
        "producers.cc",
    ],
    hdrs = [
        "loop_nest.h",
        "producers.h",
        "schedule.h",
    ],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        "//codegen/passes:layout",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "fusion",
    srcs = [
        "cost_model.cc",
        "cost_model.h",
        "elide_copies.cc",
        "elide_copies.h",
        "fuse.cc",
        "grouper.cc",
        "grouper.h",
        "grouping.cc",
        "grouping.h",
        "homes.cc",
        "homes.h",
        "lower_group.cc",
        "lower_group.h",
        "use_graph.cc",
        "use_graph.h",
    ],
    hdrs = [
        "fuse.h",
        "target.h",
    ],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        ":schedule",
        "//codegen/passes",
        "//codegen/passes:layout",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "fuse_test",
    size = "small",
    srcs = ["fuse_test.cc"],
    deps = [
        ":fusion",
        "//codegen/testing:layers",
        "@googletest//:gtest_main",
    ],
)
