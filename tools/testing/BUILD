load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test", "python_cc_test", "python_extension")

cc_library(
    name = "python_test_main",
    testonly = True,
    srcs = ["python_test_main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "@googletest//:gtest",
        "@python//:embed",
    ],
)

python_extension(
    name = "sample_extension",
    testonly = True,
    srcs = ["sample_extension.cc"],
    deps = [
        "@abseil",
        "@llvm",
        "@onetbb",
    ],
)

pytest_test(
    name = "extension_test",
    srcs = ["extension_test.py"],
    deps = [":sample_extension"],
)

python_cc_test(
    name = "embedding_test",
    srcs = ["embedding_test.cc"],
    python_deps = [":sample_extension"],
    deps = ["@rapidcheck"],
)
