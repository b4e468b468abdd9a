"""A repository of the Python packages that a list in //tools/toolchain pins."""

load(":install.bzl", "INSTALL_ENVIRON", "install")

_DEFS = """\
load("{python_rules}", "PythonPathInfo")

def _site_impl(ctx):
    directory = "../{{}}/site".format(ctx.label.workspace_name)
    return [DefaultInfo(runfiles = ctx.runfiles(ctx.files.srcs)), PythonPathInfo(directory = directory)]

site = rule(implementation = _site_impl, attrs = {{"srcs": attr.label_list(allow_files = True)}})
"""

_BUILD = """\
load(":defs.bzl", "site")

site(name = "packages", srcs = glob(["site/**"], exclude = ["site/**/* *", "site/**/tests/**"]), visibility = ["//visibility:public"])
"""

def _pypi_impl(ctx):
    ctx.symlink(install(ctx, ctx.attr.component), "site")
    ctx.file("defs.bzl", _DEFS.format(python_rules = Label(":python.bzl")))
    ctx.file("BUILD", _BUILD)

pypi = repository_rule(_pypi_impl, doc = "Its target `packages` makes them importable.", attrs = {"component": attr.string(default = "pypi")}, environ = INSTALL_ENVIRON)
