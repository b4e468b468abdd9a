load("//tools/bazel:python.bzl", "python_extension")

package(default_visibility = ["//bytecode:__pkg__"])

exports_files(
    ["code_objects.py"],
    visibility = ["//bytecode:__pkg__"],
)

python_extension(
    name = "bytecode_module",
    testonly = True,
    srcs = ["bytecode_module.cc"],
    deps = ["//bytecode"],
)
