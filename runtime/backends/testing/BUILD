load("//tools/bazel:python.bzl", "python_extension")

package(default_visibility = ["//visibility:public"])

python_extension(
    name = "_harness",
    testonly = True,
    srcs = ["harness_module.cc"],
    deps = [
        "//bridge/python:ref",
        "//bridge/torch",
        "//graph",
        "//graph/aten",
        "//runtime/backends",
        "//tracer/recording",
    ],
)

exports_files(["harness.py"])
