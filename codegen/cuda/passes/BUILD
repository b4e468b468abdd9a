load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//codegen/cuda:__subpackages__"])

cc_library(
    name = "passes",
    srcs = [
        "expand_products.cc",
        "expand_products.h",
        "precision.cc",
        "precision.h",
        "use_libraries.cc",
    ],
    hdrs = ["use_libraries.h"],
    deps = [
        "//codegen/cuda:library_call",
        "//codegen/passes",
        "//codegen/passes:layout",
        "//graph",
        "@abseil",
    ],
)
