"""A few samples of the usual ops, from PyTorch's database. tests/models has the rest."""

import opinfo
import torch


def test_the_usual_ops_are_right():
    found = {name: opinfo.outcomes(name, torch.float32, 3) for name in opinfo.USUAL}
    assert [name for name, outcomes in found.items() if "right" not in outcomes] == []
