"""Tests the verdicts of the layering table."""

load(":layering.bzl", "layering_violation")

def _layering_test_impl(ctx):
    wrong = [
        "{} -> {}".format(user, used)
        for edges, forbidden in [(ctx.attr.allowed, False), (ctx.attr.forbidden, True)]
        for user, used in edges.items()
        if bool(layering_violation(Label(user), Label(used))) != forbidden
    ]
    script = ctx.actions.declare_file(ctx.label.name)
    report = "".join(["echo 'wrong verdict on {}'\n".format(edge) for edge in wrong])
    ctx.actions.write(script, "#!/bin/sh\n{}exit {}\n".format(report, len(wrong)), is_executable = True)
    return [DefaultInfo(executable = script)]

layering_test = rule(
    implementation = _layering_test_impl,
    test = True,
    attrs = {"allowed": attr.string_dict(), "forbidden": attr.string_dict()},
)
