"""The external repositories. Another workspace calls `cdynamo_repositories()` to depend on any of our libraries."""

load(":compiler.bzl", "compiler")
load(":prefix.bzl", "abseil", "googletest", "llvm", "nvrtc", "onetbb", "python", "rapidcheck")
load(":pypi.bzl", "pypi")
load(":rule_sets.bzl", "native_rules_python", "rule_set")

def _declare(rule, name, **kwargs):
    if not native.existing_rule(name):
        rule(name = name, **kwargs)

def cdynamo_repositories(name = None):
    """Declares each repository that the workspace has not declared yet.

    Args:
      name: Unused.
    """
    _declare(
        rule_set,
        "rules_cc",
        debian_directory = "usr/share/bazel/rules/cc",
        sha256 = "2037875b9a4456dce4a79d112a8ae885bbc4aad968e6587dca6e64f3a0900cdf",
        strip_prefix = "rules_cc-0.0.9",
        url = "https://github.com/bazelbuild/rules_cc/releases/download/0.0.9/rules_cc-0.0.9.tar.gz",
    )
    _declare(
        rule_set,
        "bazel_skylib",
        debian_directory = "usr/share/bazel/tools/skylib",
        sha256 = "9f38886a40548c6e96c106b752f242130ee11aaa068a56ba7e56f4511f33e4f2",
        url = "https://github.com/bazelbuild/bazel-skylib/releases/download/1.6.1/bazel-skylib-1.6.1.tar.gz",
    )
    _declare(native_rules_python, "rules_python")
    _declare(compiler, "local_config_cc")
    _declare(abseil, "abseil")
    _declare(googletest, "googletest")
    _declare(llvm, "llvm")
    _declare(nvrtc, "nvrtc")
    _declare(onetbb, "onetbb")
    _declare(pypi, "cdynamo_projects", component = "projects")
    _declare(pypi, "cdynamo_pypi")
    _declare(python, "python")
    _declare(rapidcheck, "rapidcheck")
