load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "python_cc_test")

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

python_cc_test(
    name = "replay_test",
    srcs = ["replay_test.cc"],
    deps = [
        ":side_effects",
        "//bridge/torch:testing",
    ],
)

python_cc_test(
    name = "laws_test",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=500"},
    deps = [
        ":side_effects",
        "//bridge/torch:testing",
        "@abseil",
        "@rapidcheck",
    ],
)

readme_test(deps = [
    ":side_effects",
    "@python//:embed",
])
