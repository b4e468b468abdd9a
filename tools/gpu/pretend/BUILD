load("//tools/bazel:cc.bzl", "cc_binary")

cc_binary(
    name = "libruntime.so",
    testonly = True,
    srcs = ["runtime.cc"],
    data = ["//codegen/cuda/testing:libraries"],
    linkshared = True,
    deps = ["//codegen/cuda/testing:controls"],
)
