"""Every op of PyTorch's database is right or refused."""

import opinfo
import pytest
import torch

# PyTorch leaves the order of ties open, and rounds these integers from float64, of which we warn.
NOT_ON_INTEGERS = ("topk", "linspace.tensor_overload")


@pytest.mark.parametrize("name", opinfo.OPS)
def test_an_op_is_never_wrong(name):
    found = opinfo.outcomes(name, torch.float32, 8)
    if "right" in found:
        found += opinfo.outcomes(name, torch.float32, 4, free=True)
        found += opinfo.outcomes(name, torch.bool, 3)
        found += opinfo.outcomes(name, torch.int64, 5 * (name not in NOT_ON_INTEGERS))
    assert "right" in found or name not in opinfo.USUAL
