load("//tools/bazel:library.bzl", "library_version")

library_version("0.1.0")
