import pytest
import torch

import cdynamo


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    """A first run that fell back to ATen would hide what these tests look for. So would TF32."""
    monkeypatch.setattr(cdynamo.config, "verify_cuda", False)
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    cdynamo.reset()
