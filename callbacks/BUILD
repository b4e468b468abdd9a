load("//tools/bazel:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel:library.bzl", "library_version", "readme_test")

library_version("0.1.0")

cc_library(
    name = "callbacks",
    srcs = [
        "callback_handler.cc",
        "compile_id.cc",
        "metrics.cc",
    ],
    hdrs = [
        "callback_handler.h",
        "compile_id.h",
        "metrics.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@abseil"],
)

cc_test(
    name = "callbacks_test",
    srcs = ["callbacks_test.cc"],
    deps = [
        ":callbacks",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "laws_test",
    size = "small",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=1000"},
    deps = [
        ":callbacks",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

readme_test(deps = [":callbacks"])
