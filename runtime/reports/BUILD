load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//runtime:__subpackages__"])

cc_library(
    name = "reports",
    srcs = [
        "compilation_log.cc",
        "compilation_profile.cc",
        "compilation_report.cc",
        "progress.cc",
        "records.cc",
        "structured_trace.cc",
        "structured_trace.h",
        "trace_logger.cc",
        "trace_logger.h",
    ],
    hdrs = [
        "compilation_log.h",
        "compilation_profile.h",
        "compilation_report.h",
        "progress.h",
        "records.h",
    ],
    deps = [
        "//bridge/python:ref",
        "//bytecode",
        "//callbacks",
        "//runtime:state",
        "//runtime/backends",
        "//tracer",
        "@abseil",
        "@python//:headers",
    ],
)
