load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//runtime:__subpackages__"])

# Guards as users see, check and filter them.
cc_library(
    name = "guard_hooks",
    srcs = [
        "entry_view.cc",
        "guard_hooks.cc",
        "guard_records.cc",
        "source_values.cc",
    ],
    hdrs = [
        "entry_view.h",
        "guard_hooks.h",
        "guard_records.h",
        "source_values.h",
    ],
    deps = [
        "//bridge/python:frame_hook",
        "//bridge/python:ref",
        "//guards",
        "//runtime:state",
        "//tracer",
        "@abseil",
        "@python//:headers",
    ],
)

# Capture without running: `fullgraph_capture` and `export`.
cc_library(
    name = "capture",
    srcs = [
        "python_source.cc",
        "result_shape.cc",
        "whole_frame.cc",
    ],
    hdrs = [
        "python_source.h",
        "result_shape.h",
        "whole_frame.h",
    ],
    deps = [
        ":guard_hooks",
        "//bridge/python:frame_hook",
        "//bridge/python:ref",
        "//runtime:frames",
        "//runtime:state",
        "//runtime/backends",
        "//side_effects",
        "//tracer",
        "@abseil",
        "@python//:headers",
    ],
)
