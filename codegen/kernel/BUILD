load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "kernel",
    srcs = [
        "builder.cc",
        "idioms.cc",
        "index_folder.cc",
        "index_folder.h",
        "kernel.cc",
        "schedule.cc",
        "schedule.h",
    ],
    hdrs = [
        "builder.h",
        "kernel.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "builder_test",
    size = "small",
    srcs = ["builder_test.cc"],
    deps = [
        ":kernel",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)
