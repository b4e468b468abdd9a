load("//tools/bazel:cc.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools/bazel:library.bzl", "library_version", "readme_test")

library_version("0.1.0")

cc_library(
    name = "interpreter",
    srcs = [
        "arithmetic.cc",
        "element.cc",
        "interpreter.cc",
        "reductions.cc",
        "reductions.h",
        "scalar_semantics.cc",
        "scalar_semantics.h",
        "tensor.cc",
    ],
    hdrs = [
        "arithmetic.h",
        "element.h",
        "interpreter.h",
        "tensor.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "generator",
    srcs = [
        "generator.cc",
        "input_data.cc",
        "operand_source.cc",
        "operand_source.h",
        "shapes.cc",
        "shapes.h",
        "shrinker.cc",
    ],
    hdrs = [
        "generator.h",
        "input_data.h",
        "random.h",
        "shrinker.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":interpreter",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "trial",
    srcs = [
        "comparison.cc",
        "cuda_runner.cc",
        "cuda_trial.cc",
        "cuda_trial.h",
        "isolation.cc",
        "trial.cc",
    ],
    hdrs = [
        "comparison.h",
        "cuda_runner.h",
        "guarded_buffer.h",
        "isolation.h",
        "trial.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":generator",
        ":interpreter",
        "//codegen:compile",
        "//codegen/cuda:plan",
        "//codegen/plan",
        "//codegen/plan:frozen_plan",
        "//codegen/plan:guarded_buffer",
        "//graph",
        "@abseil",
    ],
)

cc_library(
    name = "arbitrary",
    srcs = ["arbitrary.cc"],
    hdrs = ["arbitrary.h"],
    deps = [
        ":generator",
        ":trial",
        "//codegen:compile",
        "//codegen/cpu:target",
        "//graph",
        "@abseil",
        "@rapidcheck",
    ],
)

cc_binary(
    name = "fuzz",
    testonly = True,
    srcs = ["fuzz.cc"],
    visibility = [
        "//oracle/campaign:__pkg__",
        "//tools/gpu:__pkg__",
    ],
    deps = [
        ":arbitrary",
        ":trial",
        "//codegen:compile",
        "//codegen/cuda/testing:double",
        "@abseil",
        "@rapidcheck",
    ],
)

cc_binary(
    name = "run_graph",
    testonly = True,
    srcs = ["run_graph.cc"],
    deps = [
        ":trial",
        "//codegen/cuda/testing:double",
        "@abseil",
    ],
)

cc_test(
    name = "reference_test",
    size = "small",
    srcs = [
        "generator_test.cc",
        "interpreter_test.cc",
    ],
    deps = [
        ":generator",
        ":interpreter",
        "//graph",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "codegen_test",
    srcs = ["codegen_test.cc"],
    data = glob(["regressions/*.txt"]),
    env = {"RC_PARAMS": "seed=1 max_success=60"},
    deps = [
        ":arbitrary",
        ":trial",
        "//codegen:compile",
        "//codegen/cuda/testing:double",
        "@abseil",
        "@googletest//:gtest_main",
        "@rapidcheck",
    ],
)

cc_test(
    name = "trial_test",
    size = "small",
    srcs = ["trial_test.cc"],
    deps = [
        ":generator",
        ":interpreter",
        ":trial",
        "//codegen:compile",
        "//graph",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)

readme_test(deps = [
    ":generator",
    ":trial",
])
