"""Bazel's own C++ toolchain, on conda-forge's compiler where the system has no adequate one."""

load("@bazel_tools//tools/cpp:cc_configure.bzl", "cc_autoconf_impl")
load(":install.bzl", "INSTALL_ENVIRON")

_TOOLS = ["ar", "c++filt", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]

def _compiler_impl(ctx):
    ctx.read(Label("//tools/toolchain:compiler.txt"))
    result = ctx.execute([ctx.path(Label("//tools/toolchain:fallback_compiler.sh"))], timeout = 3600)
    if result.return_code != 0:
        fail("Could not install a C++ compiler:\n" + result.stderr)
    stem = result.stdout.strip()
    cc_autoconf_impl(ctx, {tool: stem + tool for tool in _TOOLS} if stem else {})

compiler = repository_rule(_compiler_impl, environ = INSTALL_ENVIRON + ["CC"], configure = True)
