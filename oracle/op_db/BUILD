load("//tools/bazel:python.bzl", "pytest_test", "python_package")

python_package(
    name = "op_db",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    import_root = True,
)

pytest_test(
    name = "op_db_test",
    srcs = glob(["*_test.py"]),
    data = ["//:docs/ops.md"],
    deps = [
        ":op_db",
        "//runtime/python:cdynamo",
        "@cdynamo_pypi//:packages",
    ],
)
