"""A directory in which one library has several names."""

def _library_links_impl(ctx):
    links = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in ctx.attr.names]
    for link in links:
        ctx.actions.symlink(output = link, target_file = ctx.file.library)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

library_links = rule(
    doc = "Links each of `names`, in the directory `<name>`, to `library`.",
    implementation = _library_links_impl,
    attrs = {"library": attr.label(allow_single_file = True), "names": attr.string_list()},
)
