load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "kernel",
    srcs = glob(
        ["*.cc"],
        allow_empty = True,
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//graph",
        "@abseil",
    ],
)
