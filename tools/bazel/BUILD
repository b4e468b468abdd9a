exports_files([
    "extract_example.awk",
    "pytest.sh.tpl",
])
