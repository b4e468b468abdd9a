load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "target",
    srcs = ["target.cc"],
    hdrs = ["target.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "parallel_for",
    srcs = ["parallel_for.cc"],
    hdrs = ["parallel_for.h"],
    visibility = ["//visibility:public"],
    deps = [
        "@abseil",
        "@onetbb",
    ],
)

cc_library(
    name = "team",
    srcs = ["team.cc"],
    hdrs = ["team.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        ":parallel_for",
        ":target",
        "@abseil",
    ],
)

cc_test(
    name = "team_test",
    size = "small",
    srcs = ["team_test.cc"],
    deps = [
        ":parallel_for",
        ":team",
        "@googletest//:gtest_main",
    ],
)

cc_library(
    name = "jit",
    srcs = ["jit.cc"],
    hdrs = ["jit.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":parallel_for",
        ":target",
        "//codegen/cache",
        "//codegen/cpu/llvm",
        "//codegen/cpu/math",
        "//codegen/kernel",
        "@abseil",
    ],
)

cc_test(
    name = "jit_test",
    size = "small",
    srcs = ["jit_test.cc"],
    deps = [
        ":jit",
        ":parallel_for",
        "//codegen/cpu/testing:each_isa",
        "//codegen/cpu/testing:runner",
        "@googletest//:gtest_main",
    ],
)
