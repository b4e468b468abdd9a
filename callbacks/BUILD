load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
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

readme_test(deps = [":callbacks"])
