load("//tools/bazel:python.bzl", "pytest_test")

pytest_test(
    name = "leaks_test",
    srcs = glob(["*.py"]),
    # Freed memory would otherwise count as in use, until the allocator's per-thread caches have filled.
    env = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"},
    deps = ["//runtime/python:cdynamo"],
)
