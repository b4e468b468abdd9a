load("//tools/bazel:cc.bzl", "cc_binary", "cc_library", "cc_test")
load(":links.bzl", "library_links")

package(
    default_testonly = True,
    default_visibility = [
        "//codegen/cuda:__subpackages__",
        "//oracle:__subpackages__",
        "//tools/gpu:__subpackages__",
    ],
)

cc_library(
    name = "controls",
    hdrs = ["controls.h"],
)

cc_binary(
    name = "libnvidia.so",
    srcs = glob(["double/*"]),
    copts = [
        "-O3",
        "-DDYNAMO_HOST_COMPILER=\\\"$(CC)\\\"",
    ],
    linkshared = True,
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    deps = [
        ":controls",
        "//codegen/cuda/nvidia:api",
        "//graph",
        "@abseil",
    ],
)

# A value for CDYNAMO_CUDA_LIBRARIES.
library_links(
    name = "libraries",
    library = ":libnvidia.so",
    names = [
        "driver/libcuda.so.1",  # For a search path that must not hide the other libraries.
        "libcublasLt.so.13",
        "libcuda.so.1",
        "libcudnn.so.9",
        "libnvrtc.so.13",
    ],
)

cc_library(
    name = "double",
    srcs = ["double.cc"],
    hdrs = ["double.h"],
    data = [":libraries"],
    deps = [
        ":controls",
        "@abseil",
    ],
)

cc_library(
    name = "fixture",
    hdrs = ["fixture.h"],
    deps = [
        ":double",
        "//codegen/cuda:plan",
        "@googletest//:gtest",
    ],
)

cc_library(
    name = "graphs",
    srcs = ["graphs.cc"],
    hdrs = ["graphs.h"],
    deps = [
        "//codegen/cuda:program",
        "//graph",
        "@abseil",
    ],
)

cc_test(
    name = "emulator_test",
    size = "small",
    srcs = ["emulator_test.cc"],
    tags = [
        "noasan",
        "notsan",
    ],
    deps = [
        ":fixture",
        "@abseil",
        "@googletest//:gtest_main",
    ],
)
