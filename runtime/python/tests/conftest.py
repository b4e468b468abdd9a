"""Every test starts with nothing compiled."""

from collections.abc import Iterator

import pytest

import cdynamo
from runtime.python.tests.testing.compare import CountingBackend


@pytest.fixture(autouse=True)
def _forget_compiled_code() -> Iterator[None]:
    yield
    cdynamo.reset()
    cdynamo.utils.clear_compilation_metrics()


@pytest.fixture
def counting() -> CountingBackend:
    return CountingBackend()
