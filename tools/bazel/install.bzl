"""Runs the toolchain installer from a repository rule."""

# The variables that decide where the toolchain lives.
INSTALL_ENVIRON = ["CDYNAMO_DEV_HOME", "HOME", "XDG_CACHE_HOME"]

def install(ctx, component, required = True):
    """Installs a component of the toolchain unless it is already there.

    Args:
      ctx: The repository context. The repository is fetched again when the component's pins change.
      component: The stem of a package list in //tools/toolchain.
      required: Whether a failure is fatal.

    Returns:
      The component's directory, or None after a failure that is not fatal.
    """
    ctx.read(Label("//tools/toolchain:{}.txt".format(component)))
    ctx.report_progress("Installing the toolchain component " + component)
    result = ctx.execute([ctx.path(Label("//tools/toolchain:install.sh")), component], timeout = 3600)
    if result.return_code == 0:
        return result.stdout.strip()
    if required:
        fail("Could not install the toolchain component {}:\n{}".format(component, result.stderr))
    return None
