load("//tools/bazel:python.bzl", "python_extension", "python_package")

python_extension(
    name = "_C",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//codegen/cpu:target",
        "//codegen/cuda/nvidia",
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
    srcs = glob([
        "cdynamo/**/*.css",
        "cdynamo/**/*.py",
        "cdynamo.dist-info/*",
    ]),
    extensions = [":_C"],
    visibility = ["//visibility:public"],
)
