load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//codegen:__subpackages__"])

cc_library(
    name = "layout",
    srcs = ["layout.cc"],
    hdrs = ["layout.h"],
    deps = [
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "passes",
    srcs = [
        "hoist_checks.cc",
        "legalize.cc",
        "merge_products.cc",
        "rewrite.cc",
        "share_heads.cc",
        "split_constants.cc",
        "split_products.cc",
        "split_reductions.cc",
        "usable_sizes.cc",
    ],
    hdrs = [
        "hoist_checks.h",
        "legalize.h",
        "merge_products.h",
        "rewrite.h",
        "share_heads.h",
        "split_constants.h",
        "split_products.h",
        "split_reductions.h",
        "usable_sizes.h",
    ],
    deps = [
        ":layout",
        "//graph",
        "@abseil",
    ],
)
