load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version")

library_version("0.1.0")

cc_library(
    name = "side_effects",
    srcs = [
        "dict_writes.cc",
        "replay.cc",
    ],
    hdrs = [
        "dict_writes.h",
        "replay.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//bridge/python:ref",
        "@abseil",
        "@python//:headers",
    ],
)
