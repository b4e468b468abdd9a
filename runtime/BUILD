load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "python_cc_test")

library_version("0.1.0")

cc_library(
    name = "dynamo",
    hdrs = ["dynamo.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":frames",
        "//bridge/python:ref",
        "//callbacks",
        "@python//:headers",
    ],
)

cc_library(
    name = "frames",
    srcs = [
        "cache.cc",
        "compile_lock.cc",
        "compile_lock.h",
        "compiled_function.cc",
        "compiled_function.h",
        "continuations.cc",
        "continuations.h",
        "convert_frame.cc",
        "convert_frame.h",
        "dynamo.cc",
        "errors.cc",
        "evaluator.cc",
        "evaluator.h",
        "log.cc",
        "log.h",
        "skip_rules.cc",
        "skip_rules.h",
    ],
    hdrs = [
        "cache.h",
        "dynamo.h",
        "errors.h",
    ],
    visibility = ["//runtime/python:__pkg__"],
    deps = [
        "//bridge/python:frame_hook",
        "//bridge/python:ref",
        "//bridge/torch",
        "//bytecode",
        "//callbacks",
        "//guards",
        "//runtime/backends",
        "//side_effects",
        "//tracer",
        "//tracer:code",
        "@abseil",
        "@python//:headers",
    ],
)

python_cc_test(
    name = "dynamo_test",
    srcs = ["dynamo_test.cc"],
    deps = [
        ":dynamo",
        "//bridge/torch:testing",
    ],
)

readme_test(deps = [
    ":dynamo",
    "@python//:embed",
])
