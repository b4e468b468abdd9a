import ctypes

import sample_extension
import torch


def test_native_dependencies_work_beside_pytorch():
    assert torch.ones(3).sum() == 3
    assert sample_extension.describe().startswith("45 on ")


def test_only_the_entry_point_is_exported():
    library = ctypes.CDLL(sample_extension.__file__)
    assert hasattr(library, "PyInit_sample_extension")
    assert not hasattr(library, "LLVMOrcCreateLLJIT")
