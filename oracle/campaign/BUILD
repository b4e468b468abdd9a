load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test", "python_package", "python_program")

package(default_visibility = ["//oracle:__subpackages__"])

cc_library(
    name = "case_tree",
    srcs = ["case_tree.cc"],
    hdrs = ["case_tree.h"],
    deps = [
        "//bridge/python:ref",
        "@python//:headers",
        "@rapidcheck",
    ],
)

python_package(
    name = "campaign",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    import_root = True,
)

python_program(
    name = "fuzz",
    testonly = True,
    data = ["//oracle:fuzz"],
    module = "oracle.campaign",
    deps = [
        ":campaign",
        "//oracle/ops:subject",
        "//oracle/programs:subject",
        "//oracle/stored:subject",
        "//runtime/python:cdynamo",
    ],
)

pytest_test(
    name = "driver_test",
    srcs = [
        "driver_test.py",
        "testing/numbers.py",
    ],
    data = ["//oracle:fuzz"],
    deps = [":campaign"],
)
