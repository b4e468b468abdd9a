load("//tools/bazel:cc.bzl", "cc_library")

# Compiled code as plain data. The Python package `cdynamo._storage` puts that data in files.
cc_library(
    name = "storage",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//bridge/python:frame_hook",
        "//bridge/python:ref",
        "//bridge/torch",
        "//bytecode",
        "//graph",
        "//graph/aten",
        "//guards",
        "//runtime:frames",
        "//runtime:state",
        "//runtime/backends",
        "//side_effects",
        "//tracer",
        "//tracer:code",
        "//tracer/recording",
        "@abseil",
        "@python//:headers",
    ],
)
