load("//tools/bazel:python.bzl", "pytest_test", "python_package")

python_package(
    name = "subject",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    import_root = True,
    visibility = ["//oracle:__subpackages__"],
)

pytest_test(
    name = "stored_test",
    srcs = ["stored_test.py"],
    deps = [
        ":subject",
        "//runtime/python:cdynamo",
    ],
)
