load("//tools/bazel:python.bzl", "python_package")

python_package(
    name = "models",
    srcs = ["models.py"],
    import_root = True,
    visibility = ["//codegen/cuda:__pkg__"],
)
