load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "classifier",
    srcs = ["classifier.cc"],
    deps = [
        "@cdynamo//codegen:compile",
        "@cdynamo//graph",
    ],
)
