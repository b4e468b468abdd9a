load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "ref",
    srcs = ["ref.cc"],
    hdrs = [
        "c_function.h",
        "ref.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@python//:headers"],
)

cc_library(
    name = "layout",
    srcs = ["layout.cc"],
    hdrs = ["layout.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":ref",
        "@python//:headers",
    ],
)

cc_library(
    name = "frame_hook",
    srcs = ["frame_hook.cc"],
    hdrs = ["frame_hook.h"],
    visibility = ["//visibility:public"],
    deps = ["@python//:headers"],
)
