load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:library.bzl", "library_version", "readme_test")
load("//tools/bazel:python.bzl", "python_cc_test")

library_version("0.1.0")

cc_library(
    name = "guards",
    srcs = [
        "check.cc",
        "drop.cc",
        "from_parts.cc",
        "guard_program.cc",
        "guard_set.cc",
        "source.cc",
        "weak_constants.cc",
    ],
    hdrs = [
        "check.h",
        "guard_program.h",
        "guard_set.h",
        "source.h",
        "weak_constants.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//bridge/python:layout",
        "//bridge/python:ref",
        "//bridge/torch",
        "//graph",
        "@abseil",
        "@python//:headers",
    ],
)

python_cc_test(
    name = "guard_program_test",
    srcs = ["guard_program_test.cc"],
    deps = [
        ":guards",
        "//bridge/torch:testing",
    ],
)

python_cc_test(
    name = "laws_test",
    srcs = ["laws_test.cc"],
    env = {"RC_PARAMS": "seed=1 max_success=500"},
    deps = [
        ":guards",
        "//bridge/torch:testing",
        "@abseil",
        "@rapidcheck",
    ],
)

readme_test(deps = [
    ":guards",
    "@python//:embed",
])
