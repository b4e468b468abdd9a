load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "cache",
    srcs = ["disk_cache.cc"],
    hdrs = ["disk_cache.h"],
    visibility = ["//visibility:public"],
    deps = ["@abseil"],
)

cc_test(
    name = "cache_test",
    size = "small",
    srcs = ["disk_cache_test.cc"],
    deps = [
        ":cache",
        "@googletest//:gtest_main",
    ],
)
