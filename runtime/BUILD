load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "python_cc_test")

library_version("0.1.0")

cc_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    visibility = ["//runtime:__subpackages__"],
    deps = [
        "//bridge/python:ref",
        "@abseil",
        "@python//:headers",
    ],
)

cc_library(
    name = "dynamo",
    hdrs = ["dynamo.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":frames",
        ":log",
        "//bridge/python:ref",
        "//callbacks",
        "@python//:headers",
    ],
)

# What is kept between calls, and what the parts of the runtime share.
cc_library(
    name = "state",
    srcs = [
        "cache.cc",
        "cached_call.cc",
        "compile_lock.cc",
        "entry_builder.cc",
        "entry_runner.cc",
        "errors.cc",
        "failure_recording.cc",
        "gradient_buckets.cc",
        "gradient_buckets.h",
        "settings.cc",
        "skip_rules.cc",
    ],
    hdrs = [
        "cache.h",
        "cached_call.h",
        "capture_listener.h",
        "compile_lock.h",
        "dynamo.h",
        "entry_builder.h",
        "entry_runner.h",
        "errors.h",
        "failure_recording.h",
        "hooks.h",
        "settings.h",
        "skip_rules.h",
    ],
    visibility = ["//runtime:__subpackages__"],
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
        "@abseil",
        "@python//:headers",
    ],
)

cc_library(
    name = "frames",
    srcs = [
        "compiled_function.cc",
        "continuations.cc",
        "continuations.h",
        "convert_frame.cc",
        "custom_backward.cc",
        "custom_backward.h",
        "dynamo.cc",
        "evaluator.cc",
        "frame_callback.cc",
        "generated_code.cc",
        "hook_depth.h",
        "recompiles.cc",
        "recompiles.h",
        "wrappers.cc",
    ],
    hdrs = [
        "compiled_function.h",
        "convert_frame.h",
        "evaluator.h",
        "frame_callback.h",
        "generated_code.h",
        "wrappers.h",
    ],
    visibility = ["//runtime:__subpackages__"],
    deps = [
        ":state",
        "//bridge/python:frame_hook",
        "//bridge/python:layout",
        "//bridge/python:ref",
        "//bridge/torch",
        "//bytecode",
        "//callbacks",
        "//guards",
        "//runtime/backends",
        "//runtime/capture:guard_hooks",
        "//runtime/reports",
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
