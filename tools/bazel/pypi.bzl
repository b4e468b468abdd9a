"""The repository of the Python packages that //tools/toolchain:pypi.txt pins."""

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

site(name = "packages", srcs = glob(["site/**/*.py"]), visibility = ["//visibility:public"])
"""

def _pypi_impl(ctx):
    ctx.symlink(install(ctx, "pypi"), "site")
    ctx.file("defs.bzl", _DEFS.format(python_rules = Label(":python.bzl")))
    ctx.file("BUILD", _BUILD)

pypi = repository_rule(_pypi_impl, doc = "Its target `packages` makes them importable.", environ = INSTALL_ENVIRON)
