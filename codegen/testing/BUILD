load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "layers",
    testonly = True,
    srcs = ["layers.cc"],
    hdrs = ["layers.h"],
    visibility = ["//codegen:__subpackages__"],
    deps = ["//graph"],
)
