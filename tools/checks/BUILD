load("//tools/bazel:python.bzl", "pytest_test")

pytest_test(
    name = "checks_test",
    srcs = glob(["*.py"]),
)
