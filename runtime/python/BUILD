load("//tools/bazel:python.bzl", "python_extension", "python_package")

python_extension(
    name = "_C",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//runtime:dynamo",
        "//runtime:frames",
        "//runtime:state",
        "//runtime:version",
        "//runtime/capture",
        "//runtime/reports",
        "//runtime/storage",
    ],
)

python_package(
    name = "cdynamo",
    srcs = glob(["cdynamo/**/*.py"]),
    extensions = [":_C"],
    visibility = ["//visibility:public"],
)
