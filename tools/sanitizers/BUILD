sh_binary(
    name = "run",
    srcs = ["run.sh"],
    data = [
        "leaks.txt",
        "races.txt",
    ],
)
