load("//tools/bazel:library.bzl", "library_version", "readme_test")

library_version("0.1.0")

readme_test(deps = [
    "//bridge/python:frame_hook",
    "//bridge/python:ref",
    "@python//:embed",
])
