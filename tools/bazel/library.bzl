"""What every top-level library has: a version of its own, and a README whose example is tested."""

load("@bazel_skylib//rules:write_file.bzl", "write_file")
load(":cc.bzl", "cc_library", "cc_test")

def library_version(version, name = "version"):
    """Declares the semantic version of the library, as `dynamo::<library>::kVersion` in `<library>/version.h`.

    Args:
      version: "MAJOR.MINOR.PATCH".
      name: The name of the public cc_library that holds the header.
    """
    parts = version.split(".")
    if len(parts) != 3 or not all([part.isdigit() for part in parts]):
        fail("`{}` is not of the form MAJOR.MINOR.PATCH".format(version))
    write_file(
        name = name + "_header",
        out = name + ".h",
        content = [
            "#pragma once",
            "namespace dynamo::%s {" % native.package_name(),
            "inline constexpr char kVersion[] = \"%s\";" % version,
            "}",
            "",
        ],
    )
    cc_library(name = name, hdrs = [name + ".h"], visibility = ["//visibility:public"])

def readme_test(name = "readme_test", readme = "README.md", **kwargs):
    """Compiles the ```cpp blocks of a README as one program, which passes if its `main` returns 0.

    Args:
      name: The test's name.
      readme: The Markdown file.
      **kwargs: Passed to cc_test.
    """
    extractor = Label(":extract_example.awk")
    native.genrule(
        name = name + "_source",
        srcs = [readme, extractor],
        outs = [name + ".cc"],
        cmd = "awk -f $(location {}) $(location {}) >$@".format(extractor, readme),
        testonly = True,
    )
    cc_test(name = name, srcs = [name + ".cc"], copts = ["-UNDEBUG"], **kwargs)
