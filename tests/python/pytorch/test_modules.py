"""PyTorch models as sources. Expected values are eager PyTorch's."""

import itertools
import subprocess
import sys
import threading
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

import aneext

ROOT = Path(__file__).parents[3]


class Calling(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleDict(layers)
        self.eval()

    def forward(self, x):
        return self.function(x, *self.layers.values())


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*differs from eager")
        yield


def assert_as_eager(program, module, x, tolerance=1e-5):
    results = program.run({"x": x.float().numpy()}).values()
    expected = torch.utils._pytree.tree_leaves(module(x))
    for got, wanted in zip(results, expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted.detach().float(), tolerance, tolerance)


def on_cpu(module, *samples):
    return aneext.compile(module, samples=list(samples), device="cpu", threads=1)


def test_importing_aneext_does_not_import_torch():
    code = "import sys, aneext; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_network_runs_whole_on_the_engine(engine):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 20)]
    module, x = Calling(lambda x, net: net(x), net=nn.Sequential(*layers)), torch.randn(2, 3, 9, 9)
    assert_as_eager(aneext.compile(module, samples=[x], device=engine), module, x, 0.005)


def test_ports_have_the_names_of_arguments_and_results():
    class Model(nn.Module):
        def forward(self, Ids, past, scale=1.0, mask=None):
            return {"sum": Ids * scale + past[0] + mask, "more": (past[1], None, Ids > 1)}

    ids, past = torch.arange(3), [torch.ones(3), np.zeros(3)]
    program = on_cpu(Model(), {"mask": torch.ones(3), "Ids": ids, "past": past, "scale": 2.5})
    assert [*program.inputs] == ["Ids", "past_0", "past_1", "mask"]
    assert [*program.outputs] == ["sum", "more_0", "more_2"]
    assert program([1, 2, 3], [1, 1, 1], [0, 0, 0], [0, 1, 0])[0].tolist() == [3.5, 7, 8.5]


def test_a_dimension_in_which_samples_differ_is_free():
    module = Calling(lambda x, f: f(x.flatten(0, 1)).reshape(x.shape[0], -1), f=nn.Linear(4, 2))
    program = on_cpu(module, torch.zeros(1, 3, 4), torch.randn(2, 5, 4))
    assert program.inputs["x"].shape == (None, None, 4)
    for shape in [(1, 1, 4), (7, 2, 4)]:
        assert_as_eager(program, module, torch.randn(shape))
    assert program.specialize({"x_0": 2, "x_1": 3}).outputs["output"].shape == (2, 6)


def test_keywords_that_forward_does_not_name_can_be_free_too():
    class Model(nn.Module):
        def forward(self, x, **others):
            return x + others["y"].sum() * (len(others["y"].shape) + others["y"].shape[0] % 2)

    program = on_cpu(Model(), *({"x": torch.ones(2), "y": torch.ones(n)} for n in (3, 5)))
    assert program(x=[0, 1], y=np.ones(7)).tolist() == [14, 15]


@pytest.mark.parametrize(("test", "other"), [(lambda n: n % 2, 6), (lambda n: n == 1, 1)])
def test_a_branch_on_a_size_becomes_a_condition(test, other):
    module = Calling(lambda x: x + 1 if test(x.shape[0]) else x * 3)
    program = on_cpu(module, torch.randn(3), torch.randn(5))
    assert_as_eager(program, module, torch.randn(9))
    with pytest.raises(aneext.InputError, match=r"exported only for .*x_0"):
        program(np.ones(other))


def test_dims_keep_their_names_and_bounds_and_files_load(tmp_path):
    class Model(nn.Module):
        def forward(self, x, y):
            return torch.cat([x, x]) * y

    rows = Dim("rows", min=3, max=8)
    exported = torch.export.export(
        Model(), (torch.ones(4), torch.ones(8)), dynamic_shapes=({0: rows}, {0: 2 * rows})
    )
    bucketed = aneext.compile(exported, shapes={"rows": 3}, device="cpu")
    assert bucketed.inputs["x"].shape == (3,)
    torch.export.save(exported, tmp_path / "model.pt2")
    for source in (exported, tmp_path / "model.pt2"):
        program = aneext.compile(source, device="cpu")
        assert program([1, 2, 3], np.full(6, 2)).tolist() == [2, 4, 6] * 2
        for x, y in [(2, 4), (9, 18), (4, 1)]:
            with pytest.raises(aneext.InputError):
                program(np.ones(x), np.ones(y))
    (tmp_path / "other.pt2").write_bytes(b"PK nothing")
    with pytest.raises(aneext.CompileError, match=r"other\.pt2.*torch\.export\.save"):
        aneext.compile(tmp_path / "other.pt2")


def test_changed_buffers_are_states_that_start_as_they_stood(device):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(1, 4, 8))
            self.register_buffer("total", torch.full((8,), 2.0))

        def forward(self, x, at):
            self.cache.index_copy_(1, at, x)
            self.total += x[0, 0]
            return self.cache.sum(1) * self.total

    module, steps = Model(), [(torch.rand(1, 1, 8), torch.tensor([at])) for at in (2, 0, 2)]
    request = aneext.compile(module, samples=steps[:1], device=device, allow_cpu=True).request()
    assert [*request.states] == ["cache", "total", "total.is_set"]
    for x, at in steps:
        request.inputs["x"][...], request.inputs["at"][...] = x.numpy(), at.numpy()
        request.run()
        np.testing.assert_allclose(request.outputs["output"], module(x, at), 0.005)
    np.testing.assert_allclose(request.states["cache"], module.cache, 0.005)


def through_a_view(x):
    y = x * 2
    flat = y.view(-1)
    y += 1
    return flat + 0


def into_a_slice(x):
    y = x.clone()
    y[:, 1:3] = 7
    y[0].mul_(2)
    return y


def through_dropout(x):
    y = x + 1
    torch.dropout(y, 0.5, False).relu_()
    return y


def through_einsum(x):
    y = x[:, :3] + 1
    torch.einsum("ii->i", y).add_(1)
    y.diagonal(1).zero_()
    return y


def without_gradients(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return x.cos(), x[x > 0].sum() + torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,))


@pytest.mark.parametrize(
    "f", [through_a_view, into_a_slice, through_dropout, through_einsum, without_gradients]
)
def test_changes_in_place_and_regions(f):
    x = torch.randn(3, 4)
    program = on_cpu(Calling(f), x)
    for given_x in (x, -x):
        assert_as_eager(program, Calling(f), given_x)


def test_a_change_that_export_cannot_see_gives_a_warning():
    calls = itertools.count(1)
    with pytest.warns(RuntimeWarning, match="differs from eager PyTorch's in run"):
        on_cpu(Calling(lambda x: x * next(calls)), torch.ones(2))


@pytest.mark.parametrize("hidden_by", ["a slow change", "zeros", "a lock", "noise"])
def test_state_in_a_plain_attribute_is_named(hidden_by):
    class Rotating(nn.Module):
        def __init__(self):
            super().__init__()
            self.stream = types.SimpleNamespace(position=0)
            self.lock = threading.Lock() if hidden_by == "a lock" else None

        def forward(self, x):
            self.stream.position += 1
            y = x * float(np.cos(self.stream.position / 100))
            return y + torch.rand_like(x) if hidden_by == "noise" else y

    module = Calling(lambda x, inner: inner(x), inner=Rotating())
    with pytest.warns(RuntimeWarning, match=r"attribute 'layers\.inner\.stream'"):
        on_cpu(module, torch.ones(2) * (hidden_by != "zeros"))


def test_state_is_named_whatever_the_strides_or_the_other_attributes():
    class Unreadable(dict):
        def values(self):
            raise NotImplementedError

    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.other, self.counts = Unreadable(), types.SimpleNamespace(calls=0)

        def forward(self, x):
            self.counts.calls = torch.as_tensor(self.counts.calls + 1).reshape(()).expand(1)
            return x * 2

    with pytest.warns(RuntimeWarning, match="attribute 'counts'"):
        on_cpu(Counting(), torch.ones(2))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_caches_and_records_in_attributes_are_no_state():
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.buffers_too, self.scale, self.lock = [self.total], None, threading.Lock()

        def forward(self, x):
            self.scale = self.scale or len(x) ** -0.5
            self.noise = torch.rand_like(x)
            self.total += x
            return self.total * self.scale + self.noise * 0

    program, eager, x = on_cpu(Caching(), torch.ones(2)), Caching(), torch.ones(2)
    request = program.request()
    request.inputs["x"][...] = x.numpy()
    request.run()
    np.testing.assert_allclose(request.outputs["output"], eager(x), 1e-6)


def test_a_saved_program_keeps_its_conditions_when_it_is_decomposed(tmp_path):
    module = Calling(lambda x: nn.functional.logsigmoid(x) if x.shape[0] % 2 == 0 else x * 3)
    exported = torch.export.export(module, (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(exported, tmp_path / "even.pt2")
    program = aneext.compile(tmp_path / "even.pt2", device="cpu")
    assert_as_eager(program, module, torch.randn(6))
    with pytest.raises(aneext.InputError, match="exported only for"):
        program(np.ones(3))


@pytest.mark.parametrize("dim", [-3, -2, -1, 2])
def test_weight_norm_along_any_axis(dim):
    v = torch.randn(2, 3, 4)
    size = torch.norm_except_dim(v, 2, dim) * 2
    module = Calling(lambda x: torch._weight_norm(x, size, dim))
    assert_as_eager(on_cpu(module, v), module, v)


def test_conditions_on_starred_arguments_and_on_empty_inputs():
    class Model(nn.Module):
        def forward(self, *pair):
            return (pair[0] + pair[1]).mean() if pair[0].numel() > 0 else pair[0].sum()

    program = on_cpu(Model(), *((torch.ones(n),) * 2 for n in (4, 6)))
    assert program([1, 2, 3], [3, 2, 1]) == 4
    with pytest.raises(aneext.InputError):
        program(np.ones(0), np.ones(0))


def test_a_changed_input_is_an_output_too():
    x = torch.tensor([-1.0, 2.0])
    program = on_cpu(Calling(lambda x: x.relu_() + 1), x)
    assert {k: v.tolist() for k, v in program.run({"x": x.numpy()}).items()} == {
        "output": [1, 3],
        "x_out": [0, 2],
    }


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_weights_load_exactly(dtype):
    layers = nn.Sequential(nn.Linear(300, 300), nn.LayerNorm(300)).to(dtype)
    module, x = Calling(lambda x, f: f(x), f=layers), torch.randn(2, 300).to(dtype)
    program = on_cpu(module, x)
    assert_as_eager(program, module.float(), x.float(), 1e-5 if dtype == torch.bfloat16 else 1e-3)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layer = kind(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    module = Calling(lambda x, f: f(x), f=layer)
    lengths = [9] if kind is nn.RNN else [4, 6]  # torch.export fixes the length of an RNN.
    program = on_cpu(module, *(torch.randn(2, length, 3) for length in lengths))
    assert_as_eager(program, module, torch.randn(2, 9, 3))


def unsupported(x):
    return torch.linalg.svdvals(x) + torch.lgamma(x).sum()


def test_all_unsupported_ops_are_listed_with_their_places():
    module = Calling(lambda x, inner: inner(x), inner=Calling(unsupported))
    with pytest.raises(aneext.CompileError) as raised:
        on_cpu(module, torch.randn(3, 3))
    place = f"test_modules.py:{Calling.forward.__code__.co_firstlineno + 1}"
    lines = str(raised.value).splitlines()[1:]
    assert len(lines) == 2 and "svd" in lines[0] and "lgamma" in lines[1]
    assert all("layers.inner" in line and place in line for line in lines), lines


def test_findings_have_the_modules_path_and_the_users_line():
    module = Calling(lambda x, head: head(x).softmax(-1), head=nn.Linear(4, 4))
    report = aneext.check(module, samples=[torch.randn(2, 4)])
    assert [finding.name for finding in report.findings] == ["layers.head", "softmax"]
    assert {finding.file for finding in report.findings} == {__file__}


@pytest.mark.parametrize(
    ("module", "samples", "message"),
    [
        (nn.Linear(2, 2), None, "samples="),
        (nn.Linear(2, 2), [(torch.ones(2),) * 2], "does not suit Linear.forward"),
        (nn.Linear(2, 2), [torch.ones(3)], "torch.export fails"),
        (nn.Linear(2, 2), [torch.ones(2), torch.ones(2, 2)], "ranks"),
        (nn.Dropout(), [torch.ones(2)], r"eval\(\)"),
        (nn.BatchNorm1d(2), [torch.ones(3, 2)], r"eval\(\)"),
        (nn.Upsample(scale_factor=1.1), [torch.ones(1, 1, 5)], "give size="),
        (Calling(lambda x: x.long() + 2**40), [torch.ones(2)], "does not fit in int32"),
    ],
)
def test_what_cannot_work_says_why(module, samples, message):
    with pytest.raises(aneext.Error, match=message):
        aneext.compile(module, samples=samples, device="cpu")


INDICES = st.sampled_from(
    [slice(None), slice(1, None, 2), -1, None, torch.tensor([2, 0]), torch.tensor([[1], [-1]])]
)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(INDICES, min_size=1, max_size=4).map(tuple))
def test_any_index_reads_and_writes_as_in_pytorch(key):
    def both(x):
        y = x.clone()
        y[key] = x[key] * 2
        return x[key], y

    x = torch.randn(3, 4, 3, 5)
    program = aneext.compile(torch.export.export(Calling(both), (x,)), device="cpu")
    assert_as_eager(program, Calling(both), x)


def test_the_list_of_ops_in_the_manual_is_current():
    command = [sys.executable, ROOT / "scripts" / "torch_docs.py", "--check"]
    assert subprocess.run(command, check=False).returncode == 0, "run scripts/torch_docs.py"


def test_a_vocoders_long_signals_and_wide_upsampling():
    layers = [nn.ConvTranspose1d(8, 32, 8, 4, 2), nn.Conv1d(32, 4, 5, padding=6, dilation=3)]
    module, x = Calling(lambda x, f: f(x), f=nn.Sequential(*layers)), torch.randn(2, 8, 300)
    assert_as_eager(aneext.compile(module, samples=[x], device="cpu", threads=2), module, x)
    module = Calling(lambda x, f: f(x), f=nn.ConvTranspose2d(3, 16, (2, 3), 2, dilation=(1, 2)))
    x = torch.randn(2, 3, 4, 5)
    assert_as_eager(on_cpu(module, x), module, x)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_interpolation_at_ties(mode):
    def resize(x):
        sizes = [nn.functional.interpolate(x, size, mode=mode) for size in (6, 15, 22, 30, 50, 94)]
        scales = (0.3, 0.6, 1.1, 1.5, 3.0)
        return sizes, [nn.functional.interpolate(x, None, scale, mode) for scale in scales]

    module, x = Calling(resize), torch.arange(20.0).reshape(1, 1, 20)
    assert_as_eager(aneext.compile(module, samples=[(x,)], device="cpu"), module, x)


def test_a_float_arange_of_free_length_is_counted_as_eager_does():
    step = float(np.float32(0.7))  # Just below 0.7, so 7 is a little past ten steps.
    module = Calling(lambda x: torch.arange(0, x.shape[0], step))
    exported = torch.export.export(module, (torch.ones(5),), dynamic_shapes=({0: Dim.AUTO},))
    program = aneext.compile(exported, device="cpu")
    for length in (3, 7, 14):
        assert_as_eager(program, module, torch.ones(length))


def test_a_mask_hides_no_difference_from_eager():
    calls = []  # Outside the module, where only the outputs can show it.

    class Counting(nn.Module):
        def forward(self, x):
            calls.append(None)
            return (x * len(calls)).masked_fill(torch.arange(4) == 0, -1e9)

    with pytest.warns(RuntimeWarning, match="differs from eager PyTorch's in run"):
        on_cpu(Counting(), torch.ones(4))
