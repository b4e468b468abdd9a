load("//tools/bazel:python.bzl", "pytest_test")

# It runs another Bazel, outside the sandbox. The tag `external` keeps its result out of the cache, since this Bazel
# cannot see that workspace.
pytest_test(
    name = "cpp_test",
    size = "large",
    srcs = ["cpp_test.py"],
    tags = [
        "exclusive",
        "external",
        "local",
    ],
)
