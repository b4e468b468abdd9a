"""Repositories for the C++ libraries of the conda-forge prefix, whose versions //tools/toolchain pins."""

load(":install.bzl", "INSTALL_ENVIRON", "install")

_HEADER = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def _link_headers(ctx, prefix, entries):
    for entry in entries:
        ctx.symlink("{}/include/{}".format(prefix, entry), "include/" + entry)

def _linkopts(prefix, libraries):
    # The search path also selects the prefix's libstdc++, which its libraries need. Unlike DT_RUNPATH, DT_RPATH serves
    # libraries that are loaded later too, which is how an embedded PyTorch finds MKL.
    return [
        "-L{}/lib".format(prefix),
        "-Wl,--disable-new-dtags,-rpath,{}/lib".format(prefix),
        "-Wl,--push-state,--as-needed",
    ] + libraries + ["-Wl,--pop-state"]

def _cc_library(name, includes = ["include"], **attributes):
    attributes = dict(attributes, name = name, includes = includes)
    lines = ["    {} = {},\n".format(key, repr(value)) for key, value in attributes.items()]
    if includes:
        lines.append("    hdrs = glob([\"include/**\"]),\n")
    return "\ncc_library(\n{})\n".format("".join(lines))

def _abseil_impl(ctx):
    prefix = install(ctx, "env")
    _link_headers(ctx, prefix, ["absl"])
    files = sorted([path.basename for path in ctx.path(prefix + "/lib").readdir()])
    libraries = ["-l:" + file for file in files if file.startswith("libabsl_") and file.endswith(".so")]
    ctx.file("BUILD", _HEADER + _cc_library("abseil", linkopts = _linkopts(prefix, libraries + ["-pthread"])))

def _googletest_impl(ctx):
    prefix = install(ctx, "env")
    _link_headers(ctx, prefix, ["gmock", "gtest"])
    ctx.file("BUILD", "".join([
        _HEADER,
        _cc_library("gtest", linkopts = _linkopts(prefix, ["-lgmock", "-lgtest", "-pthread"])),
        _cc_library("gtest_main", includes = [], deps = [":gtest"], linkopts = ["-lgmock_main"]),
    ]))

def _llvm_impl(ctx):
    prefix = install(ctx, "env")

    # Only the C API is offered. It includes nothing of the C++ API but the configuration.
    _link_headers(ctx, prefix, ["llvm-c", "llvm/Config"])
    result = ctx.execute([prefix + "/bin/llvm-config", "--link-static", "--libs", "native", "orcjit", "passes"])
    if result.return_code != 0:
        fail("llvm-config failed:\n" + result.stderr)
    libraries = result.stdout.strip().split(" ") + ["-l:libz.a", "-l:libzstd.a", "-ldl", "-lrt", "-pthread"]
    ctx.file("BUILD", _HEADER + _cc_library("llvm", linkopts = _linkopts(prefix, libraries)))

def _nvrtc_impl(ctx):
    prefix = install(ctx, "nvrtc")
    for path in ctx.path(prefix + "/lib").readdir():
        if path.basename.startswith("libnvrtc"):
            ctx.symlink(path, "lib/" + path.basename)
    ctx.file("BUILD", _HEADER + "\nfilegroup(name = \"nvrtc\", srcs = glob([\"lib/*\"]))\n")

def _onetbb_impl(ctx):
    prefix = install(ctx, "env")
    _link_headers(ctx, prefix, ["oneapi/tbb", "oneapi/tbb.h", "tbb"])
    ctx.file("BUILD", _HEADER + _cc_library("onetbb", linkopts = _linkopts(prefix, ["-ltbb", "-pthread"])))

def _python_impl(ctx):
    prefix = install(ctx, ctx.os.environ.get("CDYNAMO_PYTHON") or "env")
    name = [path.basename for path in ctx.path(prefix + "/include").readdir() if path.basename.startswith("python3")][0]
    _link_headers(ctx, prefix, [name])
    executable = "{}/bin/{}".format(prefix, name)
    ctx.file("defs.bzl", "PYTHON_EXECUTABLE = {}\n".format(repr(executable)))
    ctx.file("BUILD", "".join([
        _HEADER,
        _cc_library("headers", includes = ["include/" + name]),
        _cc_library(
            "embed",
            includes = [],
            defines = ["DYNAMO_PYTHON_EXECUTABLE=\\\"{}\\\"".format(executable)],
            deps = [":headers"],
            linkopts = _linkopts(prefix, ["-l" + name]),
        ),
    ]))

# RapidCheck keeps state in static members of templates. With hidden visibility a program would get copies of its own,
# apart from those of the shared library.
_RAPIDCHECK_H = """\
#pragma once
#pragma GCC visibility push(default)
#include "rapidcheck_upstream.h"
#pragma GCC visibility pop
"""

def _rapidcheck_impl(ctx):
    prefix = install(ctx, "env")
    _link_headers(ctx, prefix, ["rapidcheck"])
    ctx.symlink(prefix + "/include/rapidcheck.h", "include/rapidcheck_upstream.h")
    ctx.file("include/rapidcheck.h", _RAPIDCHECK_H)
    ctx.file("BUILD", _HEADER + _cc_library("rapidcheck", linkopts = _linkopts(prefix, ["-lrapidcheck"])))

abseil = repository_rule(_abseil_impl, environ = INSTALL_ENVIRON)
googletest = repository_rule(_googletest_impl, environ = INSTALL_ENVIRON)
llvm = repository_rule(_llvm_impl, environ = INSTALL_ENVIRON)
nvrtc = repository_rule(_nvrtc_impl, environ = INSTALL_ENVIRON)
onetbb = repository_rule(_onetbb_impl, environ = INSTALL_ENVIRON)
python = repository_rule(_python_impl, environ = INSTALL_ENVIRON + ["CDYNAMO_PYTHON"])
rapidcheck = repository_rule(_rapidcheck_impl, environ = INSTALL_ENVIRON)
