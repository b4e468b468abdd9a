load(":layering_test.bzl", "layering_test")

exports_files([
    "extract_example.awk",
    "python.sh.tpl",
])

layering_test(
    name = "layering_test",
    allowed = {
        "//bridge/torch": "@python//:headers",
        "//callbacks": "@abseil",
        "//codegen/cpu": "//graph",
        "//graph/aten": "//graph",
    },
    forbidden = {
        "//bytecode": "@python//:headers",
        "//graph": "//codegen/cpu",
        "//runtime": "//oracle",
        "//tracer/recording": "//codegen",
    },
)
