"""Judges an observation against eager's."""

import functools

from torch import Tensor

from oracle.op_db import rounding
from oracle.op_db.observation import Call, Observation


def _differs(got: Tensor, want: Tensor) -> Tensor:
    if want.is_complex():
        return _differs(got.real, want.real) | _differs(got.imag, want.imag)
    return (got != want) & ~(got.isnan() & want.isnan())


def difference(call: Call, want: Observation, got: Observation, *, compare_values: bool = True) -> str:
    """Describes the first way in which `got` differs from `want`, eager's run of `call`. Empty if there is none."""
    for name, fact in want.facts.items():
        if got.facts[name] != fact:
            return f"{name}: {got.facts[name]}, but eager has {fact}"
    if not compare_values:
        return ""
    allowances = functools.cache(lambda: rounding.allowances(call))
    for name, stored in want.values.items():
        ours, eagers = rounding.widened(got.values[name]), rounding.widened(stored)
        wrong = _differs(ours, eagers)
        if wrong.any() and rounding.is_inexact(stored.dtype):
            distance = (ours - eagers).abs()
            wrong &= ~(distance <= rounding.last_places(stored))
            if wrong.any():
                wrong &= ~(distance <= allowances()[name])
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            count = f"{int(wrong.sum())} of {wrong.numel()} elements"
            return f"{name}: {count} differ; at {at} it is {ours[at].item()}, but eager has {eagers[at].item()}"
    return ""
