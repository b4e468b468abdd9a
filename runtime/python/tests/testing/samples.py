"""Small programs and backends that tests of the interface share."""

import torch

import cdynamo

X = torch.tensor([0.5, -1.0, 2.0])


def wave(x):
    return x.sin() + 1


def split_wave(x):
    y = x.sin()
    cdynamo.graph_break()
    return y.cos()


def by_label(x, label):
    return x + len(label)


def failing_backend(_module, _example_inputs):
    raise ZeroDivisionError("no graph today")


def compiled_names():
    """The functions that have been compiled since the metrics were cleared, in order."""
    return [record.co_name for record in cdynamo.utils.get_compilation_metrics()]
