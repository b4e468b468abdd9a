"""Every test starts with nothing compiled."""

from collections.abc import Iterator

import pytest

import cdynamo


@pytest.fixture(autouse=True)
def _forget_compiled_code() -> Iterator[None]:
    yield
    cdynamo.reset()
