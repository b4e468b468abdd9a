load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//runtime:__subpackages__"])

cc_library(
    name = "guard_hooks",
    hdrs = [
        "entry_view.h",
        "guard_hooks.h",
    ],
    deps = ["//runtime:state"],
)

cc_library(
    name = "capture",
    deps = ["//runtime:frames"],
)
