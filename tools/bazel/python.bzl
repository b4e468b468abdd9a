"""Python extension modules, packages and tests, all for the interpreter of the toolchain."""

load("@bazel_skylib//rules:write_file.bzl", "write_file")
load("@python//:defs.bzl", "PYTHON_EXECUTABLE")
load(":cc.bzl", "cc_binary", "cc_test")

PythonPathInfo = provider(
    doc = "What makes a target importable.",
    fields = {"directory": "The entry for `sys.path`, relative to the workspace's runfiles."},
)

def _link_site(ctx, files):
    """Links `files`, a dict from import path to file, into the directory `<name>.site`."""
    site = ctx.label.name + ".site"
    links = []
    for path, file in files.items():
        link = ctx.actions.declare_file(site + "/" + path)
        ctx.actions.symlink(output = link, target_file = file)
        links.append(link)
    return [
        DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links)),
        PythonPathInfo(directory = ctx.label.package + "/" + site),
    ]

def _python_package_impl(ctx):
    below = "" if ctx.attr.import_root else ctx.label.package + "/"
    home = ctx.label.package if ctx.attr.import_root else ctx.label.name
    files = {file.short_path[file.short_path.index(below) + len(below):]: file for file in ctx.files.srcs}
    files.update({home + "/" + file.basename: file for file in ctx.files.extensions})
    return _link_site(ctx, files)

python_package = rule(
    doc = "Makes `srcs` importable by their paths below the BUILD file, and `extensions` as `<name>.<extension>`.",
    implementation = _python_package_impl,
    attrs = {
        "extensions": attr.label_list(providers = [PythonPathInfo]),
        "import_root": attr.bool(doc = "Import both by their paths from the workspace's root instead."),
        "srcs": attr.label_list(allow_files = True),
    },
)

_extension_module = rule(
    implementation = lambda ctx: _link_site(ctx, {ctx.label.name + ".so": ctx.file.library}),
    attrs = {"library": attr.label(allow_single_file = True)},
)

def python_extension(name, deps = [], linkopts = [], testonly = False, visibility = None, **kwargs):
    """An extension module, importable as `name`.

    It exports nothing but `PyInit_<name>`, so its copy of LLVM and its template instances neither replace nor are
    replaced by those of other libraries in the process.

    Args:
      name: The module's name.
      deps: C++ libraries, linked statically.
      linkopts: As for cc_binary.
      testonly: As for any rule.
      visibility: As for any rule.
      **kwargs: Passed to cc_binary.
    """
    write_file(
        name = name + "_exports",
        out = name + ".lds",
        content = ["{ global: PyInit_%s; local: *; };" % name],
        testonly = testonly,
    )
    cc_binary(
        name = name + ".so",
        linkshared = True,
        linkopts = linkopts + [
            "-Wl,--version-script=$(location {}.lds)".format(name),
            "-Wl,--undefined=PyInit_" + name,
        ],
        deps = deps + [name + ".lds", Label("@python//:headers")],
        testonly = testonly,
        **kwargs
    )
    _extension_module(name = name, library = name + ".so", testonly = testonly, visibility = visibility)

def _runfiles(ctx, files, targets):
    return ctx.runfiles(files).merge_all([target[DefaultInfo].default_runfiles for target in targets])

def _launcher(ctx, arguments, files):
    """A script that runs Python with `arguments` in the runfiles, where `deps` are importable."""
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._template,
        output = script,
        is_executable = True,
        substitutions = {
            "%arguments%": " ".join(arguments),
            "%path%": "".join([":$PWD/" + dep[PythonPathInfo].directory for dep in ctx.attr.deps]),
            "%python%": PYTHON_EXECUTABLE,
            "%workspace%": ctx.workspace_name,
        },
    )
    runfiles = _runfiles(ctx, files + ctx.files.data, ctx.attr.deps + ctx.attr.data)
    return [DefaultInfo(executable = script, runfiles = runfiles)]

_LAUNCHER_ATTRIBUTES = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PythonPathInfo]),
    "_template": attr.label(default = ":python.sh.tpl", allow_single_file = True),
}

python_program = rule(
    doc = "Runs `python -m <module>`.",
    implementation = lambda ctx: _launcher(ctx, ["-m", ctx.attr.module], []),
    executable = True,
    attrs = _LAUNCHER_ATTRIBUTES | {"module": attr.string(mandatory = True)},
)

def _pytest_test_impl(ctx):
    options = ["-m pytest -q -c pyproject.toml", '${XML_OUTPUT_FILE:+"--junitxml=$XML_OUTPUT_FILE"}']
    tests = [file.short_path for file in ctx.files.srcs if file.basename.endswith("_test.py")]
    return _launcher(ctx, options + tests, ctx.files.srcs + [ctx.file._settings]) + [RunEnvironmentInfo(ctx.attr.env)]

pytest_test = rule(
    doc = "Runs pytest on the `*_test.py` files of `srcs`. The others are modules that they import.",
    implementation = _pytest_test_impl,
    test = True,
    attrs = _LAUNCHER_ATTRIBUTES | {
        "env": attr.string_dict(),
        "srcs": attr.label_list(allow_files = [".py"], mandatory = True),
        "_settings": attr.label(default = "//:pyproject.toml", allow_single_file = True),
    },
)

def _python_path_impl(ctx):
    file = ctx.actions.declare_file(ctx.label.name)
    up = "../" * file.short_path.count("/")
    ctx.actions.write(file, "".join([up + dep[PythonPathInfo].directory + "\n" for dep in ctx.attr.deps]))
    return [DefaultInfo(files = depset([file]), runfiles = _runfiles(ctx, [file], ctx.attr.deps))]

_python_path = rule(
    doc = "A file that lists, relative to itself, the directories from which `deps` are imported.",
    implementation = _python_path_impl,
    attrs = {"deps": attr.label_list(providers = [PythonPathInfo])},
)

def python_cc_test(name, deps = [], python_deps = [], data = [], **kwargs):
    """A GoogleTest program whose tests run in an initialised interpreter, with the GIL held.

    Args:
      name: The test's name.
      deps: C++ libraries. GoogleTest, `main` and CPython are added.
      python_deps: Packages and extensions to make importable, beside the toolchain's.
      data: As for cc_test.
      **kwargs: Passed to cc_test.
    """
    _python_path(name = name + ".pythonpath", deps = python_deps, testonly = True)
    cc_test(
        name = name,
        data = data + [name + ".pythonpath"],
        deps = deps + [Label("//tools/testing:python_test_main")],
        **kwargs
    )
