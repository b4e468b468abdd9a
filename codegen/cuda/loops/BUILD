load("//tools/bazel:cc.bzl", "cc_library")

package(default_visibility = ["//codegen/cuda:__subpackages__"])

cc_library(
    name = "loops",
    srcs = [
        "emit_nest.cc",
        "emitters.h",
        "loop_emitter.cc",
        "mapping.cc",
        "mapping.h",
        "reduction_pass.cc",
        "reduction_pass.h",
        "scan_emitter.cc",
        "team.cc",
        "tile_emitter.cc",
    ],
    hdrs = [
        "emit_nest.h",
        "team.h",
    ],
    deps = [
        "//codegen/cuda:target",
        "//codegen/fusion:schedule",
        "//codegen/kernel",
        "//codegen/loops",
        "//codegen/passes",
        "//graph",
        "@abseil",
    ],
)
