load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test", "python_package")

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

pytest_test(
    name = "driver_test",
    srcs = [
        "driver_test.py",
        "testing/numbers.py",
    ],
    data = ["//oracle:fuzz"],
    deps = [":campaign"],
)
