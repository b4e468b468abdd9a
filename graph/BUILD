load("//tools/bazel:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel:library.bzl", "library_version", "readme_test")

library_version("0.1.0")

cc_library(
    name = "graph",
    srcs = [
        "attributes.h",
        "builder.cc",
        "dtype.cc",
        "fold.cc",
        "fold.h",
        "graph.cc",
        "parser.cc",
        "printer.cc",
        "scalar.cc",
        "size.cc",
        "size_context.cc",
        "size_division.cc",
        "size_node.cc",
        "size_node.h",
        "size_polynomial.cc",
        "size_polynomial.h",
        "size_symbolic_division.cc",
        "type_rules.cc",
        "type_rules.h",
        "verifier.cc",
    ],
    hdrs = [
        "builder.h",
        "dtype.h",
        "graph.h",
        "scalar.h",
        "size.h",
        "size_context.h",
        "text.h",
        "verifier.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@abseil"],
)

cc_test(
    name = "size_test",
    size = "small",
    srcs = [
        "size_context_test.cc",
        "size_test.cc",
    ],
    env = {"RC_PARAMS": "seed=1 max_success=2000"},
    deps = [
        ":graph",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

cc_test(
    name = "graph_test",
    size = "small",
    srcs = [
        "builder_test.cc",
        "scalar_test.cc",
        "text_test.cc",
    ],
    deps = [
        ":graph",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "laws_test",
    size = "small",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=1000"},
    deps = [
        ":graph",
        "//graph/testing:rewrites",
        "//oracle:generator",
        "@abseil",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

readme_test(deps = [
    ":graph",
    "@abseil",
])
