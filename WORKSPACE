workspace(name = "cdynamo")

load("//tools/bazel:repositories.bzl", "cdynamo_repositories")

cdynamo_repositories()
