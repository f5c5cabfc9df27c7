"""Sources and options of `compile`, and where it puts a program."""

import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import aneext
from mil_text import WEIGHT_PATH, adds_weight, blob_file
from mil_text import program as mil
from small_programs import assert_close, doubling, lookup_then_layers, random

W = np.array([1, 2, 3, 4], np.float16)


def test_every_form_of_mil(tmp_path):
    folder = tmp_path / "program(1) {é}.mlmodelc"
    (folder / "weights").mkdir(parents=True)
    (folder / "model.mil").write_text(adds_weight())
    (folder / "weights/weight.bin").write_bytes(blob_file(W))
    for source in (folder, str(folder), f"{folder}/", folder / "model.mil"):
        np.testing.assert_array_equal(aneext.compile(source, device="cpu")(W), 2 * W)
    for source in (adds_weight(), adds_weight().encode(), adds_weight().replace("\n", " "), folder):
        weights = bytearray(blob_file(-W))
        program = aneext.compile(source, weights={WEIGHT_PATH: weights}, device="cpu")
        weights[128:] = bytes(8)
        np.testing.assert_array_equal(program(W), 0 * W)


def test_weights_that_would_leave_the_folders_own_in_use_warn(tmp_path):
    (tmp_path / "model.mil").write_text(adds_weight())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for path in (WEIGHT_PATH, "weights/weight.bin"):
            aneext.compile(tmp_path, weights={path: blob_file(-W)}, device="cpu")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/weight.bin").write_bytes(blob_file(W))
    with pytest.warns(RuntimeWarning, match=r'the weights "weight\.bin" are not used'):
        aneext.compile(tmp_path, weights={"weight.bin": blob_file(-W)}, device="cpu")


def test_a_function_by_name(device):
    port = "tensor<fp16, [4]>"
    functions = "".join(
        f"func {name}<ios18>({port} x) {{ {port} y = {op}(x = x, y = x); }} -> (y);\n"
        for name, op in {"twice": "add", "square": "mul"}.items()
    )
    text = f"program(1.3) {{\n{functions}}}"
    np.testing.assert_array_equal(aneext.compile(text, function="square", device=device)(W), W * W)
    with pytest.raises(aneext.InputError, match=r"twice.*square"):
        aneext.compile(text, device=device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, """device must be "auto", "ane" or "cpu", not 'gpu'"""),
        ({"device": None}, "device must be"),
        ({"threads": 0}, "threads must be a positive integer or None, not 0"),
        ({"threads": 1.5}, "threads must be a positive integer"),
        ({"io_dtype": "int8"}, "io_dtype must be float16 or float32, not int8"),
        ({"io_dtype": "nonsense"}, "expected a dtype"),
        ({"io_dtype": "float16", "verbatim": True}, "cannot go with verbatim"),
        ({"emulate": "A9"}, "M5"),
        ({"emulate": True}, "emulate must be text, not True"),
        ({"emulate": "M1", "device": "ane"}, "emulate runs on the CPU"),
        ({"shapes": {"z": (1,)}}, '"z"'),
        ({"shapes": {"x": 4}}, 'the shape of "x" must be a sequence of integers, not 4'),
        ({"shapes": [(1, 2)]}, "shapes must be a dict by name"),
        ({"weights": {"w": "text"}}, 'the weights "w" must be contiguous bytes, not a str'),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(aneext.InputError, match=re.escape(message)):
        aneext.compile(doubling(), **options)


def test_wrong_sources(tmp_path):
    with pytest.raises(
        aneext.InputError, match="MIL text, a path, a Graph or a PyTorch model, not int"
    ):
        aneext.compile(3)
    with pytest.raises(aneext.CompileError, match=r"absent\.mil"):
        aneext.compile(tmp_path / "absent.mil")
    for text in ("", "\ud800"):
        with pytest.raises(aneext.ParseError):
            aneext.compile(text)
    with pytest.raises(aneext.ParseError) as error:
        aneext.compile(mil("tensor<fp32, [2]> y = relu(x = z);"))
    assert error.value.line == 3
    with pytest.raises(aneext.CompileError, match="a port must be a tensor"):
        aneext.compile(mil('string y = const()[val = string("a")];'))


def test_without_an_engine():
    if sys.platform == "darwin":
        pytest.skip("a Mac's engine cannot be taken away")
    script = f"""
import aneext
engine, cpu = aneext.devices()
assert not aneext.is_available() and not engine.available and engine.reason and cpu.available
program = aneext.compile({doubling((2,))!r})
assert program.device == "cpu" and engine.reason in program.placement[0].reason
assert program([1, 2]).tolist() == [2, 4] and not program.stats.cache_hit
assert aneext.Tensor((2, 3), "float16").surface is None
for attempt in (lambda: aneext.compile({doubling()!r}, device="ane"),
                lambda: aneext.Tensor((2,), "float16", "ane")):
    try:
        attempt()
    except aneext.DeviceError as error:
        assert engine.reason in str(error)
    else:
        raise SystemExit("no error")
"""
    env = {name: value for name, value in os.environ.items() if name != "ANEEXT_DOUBLE"}
    subprocess.run([sys.executable, "-W", "error", "-c", script], env=env, check=True)


def test_importing_loads_nothing_heavy():
    heavy = {"asyncio", "concurrent.futures", "aneext.graph", "aneext.importers", "onnx", "rich"}
    script = f"import sys, aneext; sys.exit(sorted({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_double_says_that_it_is_simulated(double):
    engine, cpu = aneext.devices()
    assert (engine.device, engine.available, engine.simulated) == ("ane", True, True)
    assert (cpu.device, cpu.available, cpu.simulated) == ("cpu", True, False)


def test_ane_refuses_cpu_segments_unless_allowed(engine):
    graph, _ = lookup_then_layers()
    with pytest.raises(aneext.CompileError, match=r"(?s)allow_cpu.*gather.*reduce_argmax"):
        aneext.compile(graph, device=engine)
    lookup, layers, _ = aneext.compile(graph).placement
    assert (lookup.device, lookup.ops) == ("cpu", ("gather",)) and lookup.reason
    assert layers.device == "ane" and "linear" in layers.ops


@pytest.mark.parametrize("trouble", ["compile_refused", "load_failed", "wrong_strides"])
@pytest.mark.parametrize("verbatim", [False, True])
def test_auto_falls_back_aloud_and_ane_raises(double, trouble, verbatim):
    if trouble == "wrong_strides":
        double.set(wrong_strides=1)
    else:
        double.inject(trouble, rate=1.0)
    options = {"verbatim": verbatim, "cache": False}
    with pytest.warns(RuntimeWarning, match="using the CPU") as caught:
        program = aneext.compile(doubling(), **options)
    assert caught[-1].filename == __file__
    assert program.device == "cpu" and "Neural Engine failed" in program.placement[0].reason
    x = random((1, 4, 2, 5))
    np.testing.assert_array_equal(program(x), x + x)
    with pytest.raises(aneext.DeviceError):
        aneext.compile(doubling(), device="ane", allow_cpu=True, **options)
    double.take_violations()


def test_one_refused_segment_leaves_the_other_on_the_engine(double):
    first, second = (random((512, 512), seed=seed) / 16 for seed in range(2))
    order = np.random.default_rng(0).permutation(96)
    g = aneext.Graph()
    hidden = g.linear(g.input("x", (96, 512), "float16"), weight=first)
    hidden = g.gather(hidden, g.input("order", (96,), "int32"), axis=0)
    g.output("y", g.linear(hidden, weight=second))
    double.set(program_cap=double.count("programs") + 1)
    with pytest.warns(RuntimeWarning, match="using the CPU"):
        program = aneext.compile(g, cache=False)
    assert [segment.device for segment in program.placement] == ["ane", "cpu", "cpu"]
    x = random((96, 512), np.float32)
    assert_close(program(x, order), (x @ first.T)[order] @ second.T)


def test_io_dtype(device):
    x = random((1, 4, 2, 5))
    wide = aneext.compile(doubling(dtype="fp32"), device=device)
    assert wide.inputs["x"].zero_copy == wide.outputs["y"].zero_copy == (device == "cpu")
    narrow = aneext.compile(doubling(dtype="fp32"), device=device, io_dtype="float16")
    for spec in (narrow.inputs["x"], narrow.outputs["y"]):
        assert (spec.dtype, spec.zero_copy) == (np.float16, True)
    np.testing.assert_array_equal(narrow(x), x + x, strict=True)
    assert aneext.compile(doubling(), device=device, io_dtype=np.float32)(x).dtype == np.float32


@pytest.mark.parametrize("verbatim", [False, True])
def test_emulation_rounds_to_fp16_where_the_cpu_does_not(verbatim):
    port = "tensor<fp16, [1, 1, 1, 2]>"
    text = mil(
        f"{port} s = add(x = x, y = z);\n{port} y = sub(x = s, y = x);", f"{port} x, {port} z"
    )
    x, z = np.full((1, 1, 1, 2), 2048), np.full((1, 1, 1, 2), 0.25)
    emulated = aneext.compile(text, emulate="M4", guard=False, verbatim=verbatim)
    assert emulated.device == "cpu" and "emulates the M4" in emulated.placement[0].reason
    assert emulated(x, z).max() == 0
    assert aneext.compile(text, device="cpu", verbatim=verbatim)(x, z).max() == 0.25


def test_verbatim_reads_weights_from_the_folder(device, tmp_path):
    w, x = random((5, 7, 1, 1)), random((1, 7, 1, 3), seed=1)
    g = aneext.Graph()
    g.output("y", g.conv(g.input("x", x.shape, "float16"), weight=w))
    aneext.compile(g, device="cpu").save(tmp_path)
    for source in (g, tmp_path, tmp_path / "model.mil"):
        program = aneext.compile(source, device=device, verbatim=True)
        assert_close(program(x)[0, :, 0], w[:, :, 0, 0].astype(np.float32) @ x[0, :, 0])


def test_verbatim_needs_fixed_shapes():
    with pytest.raises(aneext.InputError, match="verbatim needs fixed shapes"):
        aneext.compile(doubling((None, 3)), verbatim=True)
