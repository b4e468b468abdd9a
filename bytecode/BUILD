load("//tools/bazel:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "pytest_test")

library_version("0.2.0")

cc_library(
    name = "bytecode",
    visibility = ["//visibility:public"],
    deps = [
        ":analysis",
        ":assembler",
        ":code",
        ":continuation",
        ":decoder",
    ],
)

cc_library(
    name = "code",
    srcs = [
        "code.cc",
        "instruction.cc",
        "validation.cc",
    ],
    hdrs = [
        "code.h",
        "instruction.h",
        "validation.h",
    ],
    textual_hdrs = ["ops.def"],
    deps = ["@abseil"],
)

cc_library(
    name = "encoding",
    srcs = [
        "exception_table.cc",
        "line_table.cc",
        "opcodes.cc",
        "spelling.cc",
    ],
    hdrs = [
        "exception_table.h",
        "line_table.h",
        "opcodes.h",
        "spelling.h",
    ],
    textual_hdrs = ["opcodes.def"],
    deps = [
        ":code",
        "@abseil",
    ],
)

cc_library(
    name = "analysis",
    srcs = [
        "control_flow.cc",
        "liveness.cc",
        "stack_analysis.cc",
    ],
    hdrs = [
        "control_flow.h",
        "liveness.h",
        "stack_analysis.h",
    ],
    deps = [
        ":code",
        "@abseil",
    ],
)

cc_library(
    name = "decoder",
    srcs = ["decoder.cc"],
    hdrs = ["decoder.h"],
    deps = [
        ":code",
        ":encoding",
        "@abseil",
    ],
)

cc_library(
    name = "assembler",
    srcs = [
        "assembler.cc",
        "builder.cc",
    ],
    hdrs = [
        "assembler.h",
        "builder.h",
    ],
    deps = [
        ":analysis",
        ":code",
        ":encoding",
        "@abseil",
    ],
)

cc_library(
    name = "continuation",
    srcs = ["continuation.cc"],
    hdrs = ["continuation.h"],
    deps = [
        ":analysis",
        ":assembler",
        ":code",
        ":encoding",
        "@abseil",
    ],
)

cc_test(
    name = "malformed_code_test",
    srcs = ["malformed_code_test.cc"],
    env = {"RC_PARAMS": "seed=1"},
    deps = [
        ":bytecode",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

pytest_test(
    name = "cpython_test",
    srcs = [
        "continuation_test.py",
        "liveness_test.py",
        "standard_library_test.py",
        "//bytecode/testing:code_objects.py",
    ],
    deps = ["//bytecode/testing:bytecode_module"],
)

cc_test(
    name = "laws_test",
    size = "small",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=1000"},
    deps = [
        ":code",
        ":encoding",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

readme_test(deps = [":bytecode"])
