load("//tools/bazel:cc.bzl", "cc_library")

cc_library(
    name = "loops",
    srcs = [
        "emit_nest.cc",
        "loop_emitter.cc",
        "loop_emitter.h",
        "row_passes.cc",
        "row_passes.h",
        "strategy.cc",
        "strategy.h",
        "streams.cc",
        "streams.h",
        "template_emitter.cc",
        "template_emitter.h",
        "tile_emitter.cc",
        "tile_emitter.h",
    ],
    hdrs = ["emit_nest.h"],
    visibility = ["//codegen:__pkg__"],
    deps = [
        "//codegen/cpu:target",
        "//codegen/cpu/templates",
        "//codegen/fusion:schedule",
        "//codegen/kernel",
        "//codegen/loops",
        "//codegen/passes",
        "//graph",
        "@abseil",
    ],
)
