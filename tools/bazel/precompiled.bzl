"""A header that GCC compiles once, with the flags of the sources that will include it."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "CPP_COMPILE_ACTION_NAME")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _precompile(ctx, toolchain, header, context):
    output = ctx.actions.declare_file(header.basename + ".gch")
    call = {
        "action_name": CPP_COMPILE_ACTION_NAME,
        "feature_configuration": cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain),
    }
    variables = cc_common.create_compile_variables(
        feature_configuration = call["feature_configuration"],
        cc_toolchain = toolchain,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
        system_include_directories = context.system_includes,
        use_pic = True,
    )
    flags = cc_common.get_memory_inefficient_command_line(variables = variables, **call)
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**call),
        arguments = flags + ["-x", "c++-header", header.path, "-o", output.path],
        inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
        mnemonic = "CppPrecompile",
        use_default_shell_env = True,
    )
    return output

def _precompiled_header_impl(ctx):
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, "".join(["#include <{}>\n".format(name) for name in ctx.attr.includes]))
    context = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]).compilation_context
    toolchain = find_cpp_toolchain(ctx)
    files = [header] + ([_precompile(ctx, toolchain, header, context)] if toolchain.compiler == "gcc" else [])
    return [CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset(files, transitive = [context.headers]),
        system_includes = context.system_includes,
    ))]

precompiled_header = rule(
    doc = "Provides `<name>.h`. Where a source's flags differ from `copts`, GCC reads it as an ordinary header.",
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "includes": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
