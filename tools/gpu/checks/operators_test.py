"""The first samples of each op in PyTorch's operator database give eager's values and layouts."""

import itertools
import re
import warnings

import pytest
import torch
from agreement import DEVICE, assert_agree, tensors_in
from torch.testing._internal.common_methods_invocations import op_db

import cdynamo

SAMPLES = 3


def is_plain(value):
    return all(tensor.layout == torch.strided for tensor in tensors_in(value))


@pytest.mark.parametrize(
    "op",
    [op for op in op_db if not re.search("empty|jiterator|sparse|resize", op.name)],
    ids=lambda op: op.full_name,
)
def test_op(op):
    dtype = next((each for each in (torch.float32, torch.int64) if each in op.supported_dtypes(DEVICE)), None)
    function = op.get_op()
    compared = 0
    for sample in itertools.islice(op.sample_inputs(DEVICE, dtype) if dtype else [], SAMPLES):

        def call(first, args, kwargs):
            return function(first, *args, **kwargs)

        results = []
        for each in (call, cdynamo.compile(call)):
            torch.manual_seed(0)
            with warnings.catch_warnings(action="ignore"):
                try:
                    results.append(each(sample.input, sample.args, sample.kwargs))
                except (RuntimeError, TypeError):
                    if results:
                        raise
                    break
        cdynamo.reset()
        if results and is_plain(results):
            assert_agree(results[1], results[0])
            compared += 1
    if not compared:
        pytest.skip("eager takes none of its samples, or gives a sparse result")
