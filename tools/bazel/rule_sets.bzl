"""The Starlark rule sets that Bazel would otherwise download."""

load(":install.bzl", "INSTALL_ENVIRON", "install")

def _rule_set_impl(ctx):
    unpacked = install(ctx, "rules", required = False) if ctx.which("apt-get") else None
    if unpacked:
        for entry in ctx.path(unpacked + "/" + ctx.attr.debian_directory).readdir():
            ctx.symlink(entry, entry.basename)
    else:
        ctx.download_and_extract(ctx.attr.url, sha256 = ctx.attr.sha256, stripPrefix = ctx.attr.strip_prefix)

rule_set = repository_rule(
    doc = "A rule set from its Debian package, or from its upstream release where there is no such package.",
    implementation = _rule_set_impl,
    attrs = {
        "debian_directory": attr.string(mandatory = True),
        "sha256": attr.string(mandatory = True),
        "strip_prefix": attr.string(),
        "url": attr.string(mandatory = True),
    },
    environ = INSTALL_ENVIRON,
)

def _native_rules_python_impl(ctx):
    ctx.file("BUILD")
    ctx.file("python/BUILD")
    ctx.file("python/defs.bzl", "".join([
        "def {0}(**kwargs):\n    native.{0}(**kwargs)\n\n".format(rule)
        for rule in ["py_binary", "py_library", "py_test"]
    ]))

native_rules_python = repository_rule(
    doc = "Forwards to Bazel's native Python rules. Bazel's own tools load rules_python even in a C++ build.",
    implementation = _native_rules_python_impl,
)
