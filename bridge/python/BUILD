load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "python_cc_test")

cc_library(
    name = "ref",
    srcs = [
        "c_function.cc",
        "ref.cc",
    ],
    hdrs = [
        "c_api.h",
        "c_function.h",
        "ref.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@python//:headers"],
)

cc_library(
    name = "layout",
    srcs = [
        "dict_version.cc",
        "layout.cc",
    ],
    hdrs = ["layout.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":ref",
        "@python//:headers",
    ],
)

cc_library(
    name = "frame_hook",
    srcs = [
        "c_stack.cc",
        "frame_hook.cc",
        "interpreter_frame.h",
    ],
    hdrs = [
        "c_stack.h",
        "frame_hook.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":ref",
        "@python//:headers",
    ],
)

python_cc_test(
    name = "frame_hook_test",
    srcs = ["frame_hook_test.cc"],
    deps = [
        ":frame_hook",
        "//bridge/torch:testing",
    ],
)
