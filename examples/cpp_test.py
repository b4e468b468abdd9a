"""The C++ example builds in its own workspace, links no Python, and computes what NumPy does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy

EXAMPLE = Path(__file__).resolve().parent / "cpp"


def test_it_builds_and_runs_without_python(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TEST_", "PYTHON"))}
    environment["CDYNAMO_DEV_HOME"] = str(Path(sys.prefix).parent)
    bazel = [EXAMPLE / "../../tools/dev", "bazel", "--batch"]
    subprocess.run(
        [*bazel, "build", f"--symlink_prefix={tmp_path}/", "//:classifier"], cwd=EXAMPLE, env=environment, check=True
    )

    program = tmp_path / "bin/classifier"
    libraries = subprocess.check_output(["readelf", "--dynamic", program], text=True)
    assert "libc.so" in libraries and "libpython" not in libraries and "libtorch" not in libraries
    lines = subprocess.check_output([program], text=True).splitlines()
    assert lines[0].startswith("matmul") and "exp" in lines[-3]
    x, weight = numpy.array([[1, 0, 2, -1], [0.5, 1, 0, 1]]), numpy.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]])
    powers = numpy.exp(x @ weight + [0, 0.5, -1])
    numpy.testing.assert_allclose(numpy.loadtxt(lines[-2:]), powers / powers.sum(1, keepdims=True), atol=1e-4)
