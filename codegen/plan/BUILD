load("//tools/bazel:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "plan",
    srcs = [
        "guarded_run.cc",
        "guarded_run.h",
        "idle_objects.h",
        "memory_block.cc",
        "memory_block.h",
        "plan.cc",
        "profiler.cc",
        "profiler.h",
        "workspace.cc",
        "workspace.h",
    ],
    hdrs = ["plan.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":arena",
        ":contents",
        ":guarded_buffer",
        ":host",
        "//codegen/cpu:parallel_for",
        "//codegen/cpu:team",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "host",
    hdrs = ["host.h"],
    visibility = ["//visibility:public"],
    deps = ["//graph"],
)

cc_library(
    name = "host_launch",
    srcs = ["host_launch.cc"],
    hdrs = ["host_launch.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        ":host",
        ":placement",
        "//codegen/fusion:schedule",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "guarded_buffer",
    srcs = ["guarded_buffer.cc"],
    hdrs = ["guarded_buffer.h"],
    visibility = ["//oracle:__subpackages__"],
)

cc_library(
    name = "contents",
    hdrs = ["contents.h"],
    visibility = ["//codegen:__pkg__"],
    deps = [
        ":host_launch",
        ":placement",
        "//codegen/cpu:jit",
        "//graph",
    ],
)

cc_library(
    name = "arena",
    srcs = ["arena.cc"],
    hdrs = ["arena.h"],
    visibility = ["//codegen:__pkg__"],
    deps = ["@abseil"],
)

cc_library(
    name = "placement",
    srcs = ["placement.cc"],
    hdrs = ["placement.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        ":arena",
        "//codegen/fusion:schedule",
        "//graph",
    ],
)

cc_test(
    name = "arena_test",
    size = "small",
    srcs = ["arena_test.cc"],
    deps = [
        ":arena",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "guarded_run_test",
    size = "small",
    srcs = ["guarded_run_test.cc"],
    deps = [
        ":contents",
        ":plan",
        "@googletest//:gtest_main",
    ],
)

cc_library(
    name = "owned_buffers",
    srcs = ["owned_buffers.cc"],
    hdrs = ["owned_buffers.h"],
    visibility = ["//visibility:public"],
    deps = [":arena"],
)

cc_library(
    name = "frozen_plan",
    srcs = ["frozen_plan.cc"],
    hdrs = ["frozen_plan.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":owned_buffers",
        ":plan",
    ],
)
