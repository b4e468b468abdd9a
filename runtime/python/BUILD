load("//tools/bazel:python.bzl", "python_extension", "python_package")

python_extension(
    name = "_C",
    srcs = [
        "callback_handler.cc",
        "callback_handler.h",
        "graphs.cc",
        "graphs.h",
        "module.cc",
    ],
    deps = [
        "//runtime:dynamo",
        "//runtime:frames",
        "//runtime:version",
    ],
)

python_package(
    name = "cdynamo",
    srcs = glob(["cdynamo/*.py"]),
    extensions = [":_C"],
    visibility = ["//visibility:public"],
)
