load("//tools/bazel:layering.bzl", "MAY_USE")

exports_files([
    "docs/ops.md",
    "pyproject.toml",
])

# Fails to build if a library declares no version.
filegroup(
    name = "versions",
    srcs = ["//{}:version".format(library) for library in MAY_USE],
)

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//runtime/python/tests:__pkg__"],
)
