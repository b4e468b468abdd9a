load("//tools/bazel:python.bzl", "pytest_test")

# One target for each prefix of the files' names, since every target pays for importing PyTorch.
[
    pytest_test(
        name = topic + "_test",
        srcs = ["conftest.py"] + glob([
            topic + "_*.py",
            "testing/*.py",
        ]),
        data = glob([topic + "_samples/**"]),
        deps = ["//runtime/python:cdynamo"],
    )
    for topic in [
        "api",
        "breaks",
        "effects",
        "guards",
        "language",
        "library",
        "models",
        "ops",
        "process",
        "shapes",
        "speed",
        "training",
        "stored",
        "torch",
    ]
]
