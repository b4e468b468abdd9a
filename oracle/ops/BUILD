load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test", "python_extension", "python_package")

cc_library(
    name = "test_case",
    srcs = [
        "catalog.cc",
        "python_text.cc",
        "test_case.cc",
    ],
    hdrs = [
        "catalog.h",
        "python_text.h",
        "test_case.h",
    ],
    copts = ["-O1"],
    deps = [
        "//graph",
        "//graph/aten",
        "//graph/aten:program",
        "//oracle:generator",
        "//oracle:interpreter",
        "@abseil",
    ],
)

cc_library(
    name = "generator",
    srcs = [
        "call_draw.cc",
        "call_draw.h",
        "call_draw_tensors.cc",
        "draft.cc",
        "draft.h",
        "generator.cc",
        "shrinker.cc",
        "shrinker.h",
        "sizes.cc",
        "sizes.h",
    ],
    hdrs = ["generator.h"],
    copts = ["-O1"],
    deps = [
        ":test_case",
        "//graph",
        "//oracle:generator",
        "//oracle:interpreter",
        "@abseil",
        "@rapidcheck",
    ],
)

python_extension(
    name = "_ops",
    srcs = [
        "call_bounds.cc",
        "call_bounds.h",
        "module.cc",
    ],
    copts = ["-O1"],
    deps = [
        ":generator",
        ":test_case",
        "//bridge/python:ref",
        "//codegen/cpu:target",
        "//graph",
        "//graph/aten",
        "//graph/aten:program",
        "//oracle:interpreter",
        "//oracle/campaign:case_tree",
    ],
)

python_package(
    name = "subject",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    extensions = [":_ops"],
    import_root = True,
    visibility = ["//oracle:__subpackages__"],
)

pytest_test(
    name = "ops_test",
    srcs = glob(["*_test.py"]),
    deps = [
        ":subject",
        "//oracle/campaign",
        "//runtime/python:cdynamo",
    ],
)
