"""`torch.compile(backend="aneext")`, against eager PyTorch."""

import contextlib
import copy
import warnings

import pytest
import torch
from torch import nn

from aneext._dynamo import _compiled


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Every program that the backend compiles. Any warning that a test does not expect fails it."""
    made, compile = [], _compiled.compile
    monkeypatch.setattr(
        _compiled, "compile", lambda *a, **k: made.append(compile(*a, **k)) or made[-1]
    )
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*eager PyTorch")
        yield made


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)
        self.eval()

    def forward(self, x):
        y = self.norm(self.inner(x))
        if y.sum() > 0:  # A graph break.
            return y.relu(), y.argmax(-1)
        return y * len(x), y.argmin(-1)


def compiled(model, **options):
    return torch.compile(model, backend="aneext", options=options or {"device": "cpu"})


def assert_same(fast, model, x, tolerance=1e-5):
    torch.testing.assert_close(fast(x), model(x), rtol=tolerance, atol=tolerance)


def test_a_graph_break_and_changing_lengths(programs):
    model = Block()
    fast = compiled(model)
    for rows in [*range(2, 12), 1]:
        assert_same(fast, model, torch.randn(rows, 8))
    assert len(programs) <= 9 and sum(program.stats.runs for program in programs) == 22


def test_options_reach_the_program(programs):
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU())
    assert_same(compiled(model, emulate="M4"), model, torch.randn(4, 32), 0.01)
    assert "M4" in programs[0].placement[0].reason and programs[0].stats.cpu_runs == 0
    with pytest.raises(Exception, match="no option 'shapes'"):
        compiled(nn.Tanh(), shapes={})(torch.ones(2))


def test_new_weights_are_noticed(programs):
    model, x = Block(), torch.randn(4, 8)
    fast, other = compiled(model), copy.deepcopy(model)
    changes = [
        lambda: None,
        lambda: model.load_state_dict(Block().state_dict()),
        lambda: model.load_state_dict(Block().state_dict(), assign=True),
        lambda: model.inner.weight.data.mul_(2),
        lambda: model.norm.running_mean.add_(1),
        lambda: model.norm.running_mean.add_(1),
    ]
    for change in changes:
        change()
        assert_same(fast, model, x)
    assert_same(compiled(other), other, x)
    count = len(programs)
    assert_same(fast, model, x)
    assert len(programs) == count


def test_what_it_cannot_take_runs_in_eager_with_one_warning(programs):
    def function(x):
        return torch.cummax(x @ x.T, 0)[0].sin() * x.shape[0]

    fast = compiled(function)
    with pytest.warns(RuntimeWarning, match=r"(?s)eager PyTorch.*cummax.*test_backend\.py") as seen:
        for _ in range(2):
            assert_same(fast, function, torch.randn(3, 4))
    assert len(seen) == 1 and [program.stats.runs for program in programs] == [2, 2]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_fused_step_is_noticed(programs, is_compiled):
    model, ids = nn.Embedding(1000, 8), torch.tensor([5, 6])
    fast = compiled(model)
    assert_same(fast, model, ids)
    with torch.enable_grad():
        model(ids).sum().backward()
    optimizer = torch.optim.Adam(model.parameters(), lr=1.0, fused=True)
    torch.compile(lambda: optimizer.step(), backend="aot_eager", disable=not is_compiled)()
    for _ in range(2):
        assert_same(fast, model, ids)
    assert len(programs) == 2


@pytest.mark.parametrize("is_split", [False, True])
def test_results_that_are_views_of_each_other(programs, is_split):
    def function(x):
        y = x.T * 2
        row, (left, right) = y[0], y.chunk(2, 1)
        z = torch.cummax(row, 0)[0] if is_split else row + 1
        best = (y + z).max(0)[0]
        return y, row, left.T, right[: x.shape[1] - 1], z, best, best[1:], best, y.clone()

    x = torch.randn(4, 3)
    fast = torch.compile(function, backend="aneext", dynamic=is_split, options={"device": "cpu"})
    with pytest.warns(match="cummax") if is_split else contextlib.nullcontext():
        mine, theirs = fast(x), function(x)
    for results in (mine, theirs):
        for place, result in enumerate(results):
            result.add_(10 * place + 1)
    torch.testing.assert_close(mine, theirs)
    assert [program.stats.runs for program in programs] == [1] * (1 + is_split)


def test_changed_inputs_and_views():
    def function(x):
        x[0] += 1
        return x.T, x.sum()

    mine, theirs = torch.ones(2, 3), torch.ones(2, 3)
    torch.testing.assert_close(compiled(function)(mine), function(theirs))
    torch.testing.assert_close(mine, theirs)


@pytest.mark.parametrize("rows", [8, 1000])
def test_a_cache_made_in_inference_mode(rows):
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(rows, 8))

        def forward(self, x, at):
            return self.cache.index_copy_(0, at, x).sum()

    with torch.inference_mode():
        fast = compiled(Cached())
        assert [fast(torch.ones(1, 8), torch.tensor([at])).item() for at in (1, 2, 3)] == [
            8,
            16,
            24,
        ]


def test_results_lie_as_eagers_and_sizes_are_pythons():
    assert compiled(lambda x: x.T * 2)(torch.ones(2, 3)).stride() == (1, 3)

    def scaled(x):
        return x.new_ones(int(x.shape[1] * (224 / x.shape[0])))

    fast = torch.compile(scaled, backend="aneext", dynamic=True)
    with pytest.warns(RuntimeWarning, match="float32 rounds"):
        assert_same(fast, scaled, torch.ones(23, 46))


def test_gradients_and_float64_stay_with_pytorch(programs):
    model = nn.Linear(2, 2)
    with torch.enable_grad(), pytest.warns(RuntimeWarning, match="no_grad"):
        compiled(lambda x: model(x))(torch.ones(2)).sum().backward()
    assert model.bias.grad.tolist() == [1, 1]
    with pytest.warns(RuntimeWarning, match="float64"):
        assert_same(compiled(lambda x: x / 3), lambda x: x / 3, torch.ones(2).double(), 0)
    assert not programs


def test_every_write_to_a_weight_of_inference_mode_is_seen(programs):
    with torch.inference_mode():
        model, ids = nn.Embedding(1000, 9), torch.tensor([3, 5, 999])
        fast, weight = compiled(model), model.weight
        fast(ids)
        for place, value in [((3, 1), 5.0), ((999, 8), 5.0), ([3, 5], weight[[5, 3]])]:
            weight[place] = value
            torch.testing.assert_close(fast(ids), model(ids))
        fast(ids)
    assert len(programs) == 4
