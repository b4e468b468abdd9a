load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "backward",
    srcs = [
        "flow_network.cc",
        "partition.cc",
        "tangents.cc",
    ],
    hdrs = [
        "flow_network.h",
        "partition.h",
        "tangents.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//codegen/passes:layout",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "backward_test",
    size = "small",
    srcs = ["backward_test.cc"],
    deps = [
        ":backward",
        "//graph",
        "@googletest//:gtest_main",
    ],
)
