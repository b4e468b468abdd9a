load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "rewrites",
    testonly = True,
    srcs = ["rewrites.cc"],
    hdrs = ["rewrites.h"],
    visibility = [
        "//codegen:__pkg__",
        "//graph:__pkg__",
    ],
    deps = [
        "//graph",
        "//oracle:generator",
        "//oracle:interpreter",
        "@abseil",
    ],
)
