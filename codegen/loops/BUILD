load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "loops",
    srcs = [
        "dependences.cc",
        "expr_emitter.cc",
        "simplify_loops.cc",
    ],
    hdrs = [
        "dependences.h",
        "expr_emitter.h",
        "simplify_loops.h",
    ],
    visibility = ["//codegen:__subpackages__"],
    deps = [
        "//codegen/fusion:schedule",
        "//codegen/kernel",
        "//graph",
        "@abseil",
    ],
)
