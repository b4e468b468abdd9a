load("//tools/bazel:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel:library.bzl", "library_version", "readme_test")

library_version("0.1.0")

readme_test(deps = [
    ":compile",
    "//graph",
])

cc_library(
    name = "compile",
    srcs = [
        "assemble.cc",
        "assemble.h",
        "autotune.cc",
        "autotune.h",
        "compile.cc",
    ],
    hdrs = ["compile.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//codegen/cache",
        "//codegen/cpu:jit",
        "//codegen/cpu:parallel_for",
        "//codegen/cpu:target",
        "//codegen/cpu/loops",
        "//codegen/fusion",
        "//codegen/passes",
        "//codegen/plan",
        "//codegen/plan:contents",
        "//codegen/plan:frozen_plan",
        "//codegen/plan:owned_buffers",
        "//codegen/plan:placement",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "compile_test",
    size = "small",
    srcs = ["compile_test.cc"],
    deps = [
        ":compile",
        "//codegen/cpu:target",
        "//codegen/testing:layers",
        "//oracle:generator",
        "//oracle:interpreter",
        "//oracle:trial",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "run_test",
    size = "small",
    srcs = ["run_test.cc"],
    deps = [
        ":compile",
        "//codegen/testing:layers",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "laws_test",
    size = "small",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=300"},
    deps = [
        "//codegen/fusion",
        "//codegen/passes",
        "//codegen/plan:arena",
        "//codegen/plan:placement",
        "//graph",
        "//graph/testing:rewrites",
        "//oracle:generator",
        "@abseil",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)
