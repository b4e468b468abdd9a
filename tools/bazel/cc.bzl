"""The C++ rules, with a precompiled header where `.bazelrc` asks for one. Parsing is half of a cold build without it."""

load("@rules_cc//cc:defs.bzl", _cc_binary = "cc_binary", _cc_library = "cc_library", _cc_test = "cc_test")

def _declare(rule, deps = [], copts = [], **kwargs):
    has_tests = any([source.endswith("_test.cc") for source in kwargs.get("srcs", [])])
    header = "common_test" if has_tests else "common_o1" if "-O1" in copts else "common"
    wanted = Label(":precompiles")
    rule(
        deps = deps + select({wanted: [Label(":" + header)], "//conditions:default": []}),
        copts = copts + select({wanted: ["-include$(BINDIR)/tools/bazel/%s.h" % header], "//conditions:default": []}),
        **kwargs
    )

def cc_binary(name, **kwargs):
    _declare(_cc_binary, name = name, **kwargs)

def cc_library(name, **kwargs):
    _declare(_cc_library, name = name, **kwargs)

def cc_test(name, **kwargs):
    _declare(_cc_test, name = name, **kwargs)
