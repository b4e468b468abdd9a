load("@rules_shell//shell:sh_binary.bzl", "sh_binary")

sh_binary(
    name = "run",
    srcs = ["run.sh"],
    data = ["leaks.txt"],
)
