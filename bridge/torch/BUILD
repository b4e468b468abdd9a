load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "python_cc_test")

cc_library(
    name = "torch",
    srcs = [
        "autograd.cc",
        "compiling_flag.cc",
        "cuda.cc",
        "global_state.cc",
        "internals.h",
        "modes.cc",
        "python_api.cc",
        "random_state.cc",
        "releases.cc",
        "tensor_facts.cc",
        "tensors.cc",
        "thread_pool.cc",
        "torch.cc",
    ],
    hdrs = [
        "autograd.h",
        "compiling_flag.h",
        "cuda.h",
        "global_state.h",
        "modes.h",
        "python_api.h",
        "random_state.h",
        "releases.h",
        "tensor_facts.h",
        "tensors.h",
        "thread_pool.h",
        "torch.h",
    ],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        "//bridge/python:ref",
        "@abseil",
        "@python//:headers",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":torch",
        "//bridge/python:ref",
        "@googletest//:gtest",
    ],
)

cc_library(
    name = "test_cases",
    testonly = True,
    srcs = [
        "laws_test.cc",
        "torch_test.cc",
    ],
    deps = [
        ":testing",
        "@abseil",
        "@rapidcheck",
    ],
    alwayslink = True,
)

python_cc_test(
    name = "torch_test",
    env = {"RC_PARAMS": "seed=1 max_success=1000"},
    deps = [":test_cases"],
)

python_cc_test(
    name = "portable_test",
    env = {
        "CDYNAMO_PORTABLE_BRIDGE": "1",
        "RC_PARAMS": "seed=1 max_success=1000",
    },
    deps = [":test_cases"],
)
