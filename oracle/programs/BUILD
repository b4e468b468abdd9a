load("//tools/bazel:cc.bzl", "cc_library")
load("//tools/bazel:python.bzl", "pytest_test", "python_extension", "python_package")

package(default_visibility = ["//oracle:__subpackages__"])

cc_library(
    name = "grammar",
    srcs = [
        "changes.cc",
        "definitions.cc",
        "model_forms.cc",
        "protocol_forms.cc",
        "statement_forms.cc",
        "tensor_forms.cc",
        "value_forms.cc",
    ],
    hdrs = ["grammar.h"],
    deps = ["@abseil"],
)

cc_library(
    name = "generator",
    srcs = [
        "arbitrary.cc",
        "generator.cc",
        "render.cc",
        "shrinker.cc",
        "syntax_tree.cc",
    ],
    hdrs = [
        "arbitrary.h",
        "generator.h",
        "render.h",
        "shrinker.h",
        "syntax_tree.h",
    ],
    deps = [
        ":grammar",
        "//oracle:generator",
        "@abseil",
        "@rapidcheck",
    ],
)

python_extension(
    name = "_generator",
    srcs = ["module.cc"],
    deps = [
        ":generator",
        "//oracle/campaign:case_tree",
        "@rapidcheck",
    ],
)

python_package(
    name = "subject",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    extensions = [":_generator"],
    import_root = True,
)

pytest_test(
    name = "programs_test",
    srcs = ["programs_test.py"],
    deps = [
        ":subject",
        "//oracle/campaign",
        "//runtime/python:cdynamo",
    ],
)
