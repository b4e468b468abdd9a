"""Asks how the graphs that have been compiled run."""

import cdynamo


def left_to_aten() -> list[str]:
    """The ops that no generated kernel does. Fails if there is no kernel at all, or if a graph was refused."""
    summaries = cdynamo._C.graph_summaries()
    assert [reason for _, _, reason in summaries if reason] == []
    assert sum(kernels for kernels, _, _ in summaries) > 0
    return [name for _, names, _ in summaries for name in names]
