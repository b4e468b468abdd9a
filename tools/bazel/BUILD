load(":common_headers.bzl", "COMMON_HEADERS", "TEST_HEADERS")
load(":layering_test.bzl", "layering_test")
load(":precompiled.bzl", "precompiled_header")

package(default_visibility = ["//visibility:public"])

exports_files([
    "extract_example.awk",
    "python.sh.tpl",
])

layering_test(
    name = "layering_test",
    allowed = {
        "//bridge/torch": "@python//:headers",
        "//callbacks": "@abseil",
        "//codegen/cpu": "//graph",
        "//graph/aten": "//graph",
    },
    forbidden = {
        "//bytecode": "@python//:headers",
        "//graph": "//codegen/cpu",
        "//runtime": "//oracle",
        "//tracer/recording": "//codegen",
    },
)

config_setting(
    name = "precompiles",
    define_values = {"precompiled_headers": "on"},
)

precompiled_header(
    name = "common",
    includes = COMMON_HEADERS,
    deps = ["@abseil"],
)

precompiled_header(
    name = "common_o1",
    copts = ["-O1"],
    includes = COMMON_HEADERS,
    deps = ["@abseil"],
)

precompiled_header(
    name = "common_test",
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    includes = TEST_HEADERS,
    deps = [
        "@abseil",
        "@googletest//:gtest",
    ],
)
