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
        "shipping",
        "speed",
        "training",
        "stored",
        "torch",
    ]
]

pytest_test(
    name = "projects_test",
    size = "large",
    srcs = [
        "conftest.py",
        "projects_test.py",
    ] + glob(["testing/*.py"]),
    tags = [
        "local",  # It downloads into the user's cache of models.
        "projects",
    ],
    deps = [
        "//runtime/python:cdynamo",
        "@cdynamo_projects//:packages",
    ],
)

pytest_test(
    name = "manual_test",
    srcs = [
        "conftest.py",
        "manual_test.py",
    ] + glob(["testing/*.py"]),
    data = ["//:manual"],
    deps = ["//runtime/python:cdynamo"],
)
