"""Which library may use which. `.bazelrc` applies the aspect to every build."""

_BELOW_TRACER = ["bridge", "bytecode", "callbacks", "graph", "guards", "side_effects"]

# The direct dependencies that each top-level library may have on the others and on CPython.
MAY_USE = {
    "bridge": ["@python"],
    "bytecode": [],
    "callbacks": [],
    "codegen": ["graph"],
    "graph": [],
    "guards": ["@python", "bridge", "graph"],
    "oracle": _BELOW_TRACER + ["@python", "codegen", "runtime", "tracer"],
    "runtime": _BELOW_TRACER + ["@python", "codegen", "tracer"],
    "side_effects": ["@python", "bridge", "bytecode", "guards"],
    "tracer": _BELOW_TRACER + ["@python"],
}

_DEPENDENCY_ATTRIBUTES = ["actual", "deps", "hdrs", "implementation_deps", "srcs", "textual_hdrs"]

def _layer(label):
    if label.workspace_name == Label("//:BUILD").workspace_name:
        return label.package.split("/")[0]
    return "@" + label.workspace_name

def layering_violation(user, used):
    """Judges one dependency.

    Args:
      user: The label of the target that has it.
      used: The label that it names.

    Returns:
      Why it is forbidden, or None if it is allowed.
    """
    layer, used_layer = _layer(user), _layer(used)
    restricted = used_layer in MAY_USE or used_layer == "@python"
    if layer not in MAY_USE or not restricted or used_layer == layer or used_layer in MAY_USE[layer]:
        return None
    return "{} depends on {}, but `{}` may not use `{}`".format(user, used, layer, used_layer)

def _layering_impl(target, ctx):
    # Tests may use anything: they check a library against CPython or the oracle.
    if getattr(ctx.rule.attr, "testonly", False):
        return []
    for attribute in _DEPENDENCY_ATTRIBUTES:
        value = getattr(ctx.rule.attr, attribute, [])
        for dependency in value if type(value) == "list" else [value]:
            violation = layering_violation(target.label, dependency.label)
            if violation:
                fail(violation)
    return []

layering = aspect(implementation = _layering_impl, attr_aspects = _DEPENDENCY_ATTRIBUTES)
