"""`InferenceSession` beside ONNX Runtime's own."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import aneext
from aneext.compat import InferenceSession
from onnx_models import normal, parse, save

CPU = ["CPUExecutionProvider"]
X = normal(2, 32)


@pytest.fixture(scope="module")
def ort():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def dense(ports="float[2,32] x"):
    """Its weight is large enough to be read in place."""
    graph = f"({ports}) => (y) {{ h = MatMul(x, w) y = Add(h, b) }}"
    return parse(graph, w=normal(32, 32), b=normal(32))


def overridable():
    return dense("float[2,32] x, float[32,32] w, float[32] b")


def integers():
    return parse("""(int64[batch,2] i, uint32[?] u, bool flag, float16[2] h)
        => (int64[batch,2] twice, uint32[?] v, best, float[batch,width] f, bool other, float16[2] g)
        { twice = Add(i, i)  v = Identity(u)  f = Cast<to=1>(i)  best = ArgMax<axis=1>(f)
          other = Not(flag)  g = Neg(h) }""")


def integer_feed():
    return {
        "i": np.array([[1, -2], [3, 2**30 - 1]]),
        "u": np.uint32([7, 2**31 - 1]),
        "flag": np.array(True),
        "h": np.float16([1, -2]),
    }


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def assert_same(got, expected, tolerance=1e-5):
    assert type(got) is list
    for a, b in zip(got, expected, strict=True):
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        np.testing.assert_allclose(a, b, 0, tolerance * (a.dtype.kind == "f"))


@pytest.mark.parametrize("form", ["path", "text", "other suffix", "bytes"])
def test_a_model_comes_as_a_path_or_as_bytes(ort, tmp_path, form):
    path = save(dense(), tmp_path)
    if form == "other suffix":
        path = path.rename(tmp_path / "model.bin")
    source = {"text": str(path), "bytes": path.read_bytes()}.get(form, path)
    expected = ort.InferenceSession(source).run(None, {"x": X})
    assert_same(InferenceSession(source, None, CPU).run(None, {"x": X}), expected)


def test_ports_and_results_have_their_declared_types(ort, device):
    content, feed = integers().SerializeToString(), integer_feed()
    ours, theirs = (
        InferenceSession(content, device=device, allow_cpu=True),
        ort.InferenceSession(content),
    )
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_outputs()) == described(theirs.get_outputs())
    assert str(ours.get_inputs()[0]) == str(theirs.get_inputs()[0])
    for names in (None, [], ["best"], ("v", "twice", "v")):
        assert_same(ours.run(names, feed), theirs.run(names, feed))
    for value in ([[5, 6]], ort.OrtValue.ortvalue_from_numpy(feed["i"])):
        assert_same(ours.run(None, feed | {"i": value}), theirs.run(None, feed | {"i": value}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("i", np.array([[2**31, 0]])),
        ("i", np.array([[2**32 + 1, 0]])),
        ("i", [[-(2**31) - 1, 0]]),
        ("i", [[2**70, 0]]),
        ("i", np.array([[2**30, 0]])),  # It fits, and twice it does not.
        ("u", np.uint32([2**31])),
    ],
)
def test_an_integer_past_int32_raises(device, name, value):
    session = InferenceSession(integers().SerializeToString(), device=device, allow_cpu=True)
    with pytest.raises(aneext.InputError, match=r"int32|object"):
        session.run(None, integer_feed() | {name: value})


def test_float64_keeps_its_type_and_warns_of_its_precision(ort):
    content = parse("(double[n] x) => (double[n] y) { y = Mul(x, x) }").SerializeToString()
    with pytest.warns(RuntimeWarning, match="float64"):
        ours, theirs = InferenceSession(content, providers=CPU), ort.InferenceSession(content)
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    feed = {"x": np.array([0.1, -3])}
    assert_same(ours.run(None, feed), theirs.run(None, feed))
    with pytest.raises(aneext.InputError, match="float32"):
        ours.run(None, {"x": np.array([1e300])})


@pytest.mark.parametrize("filled", [False, True])
def test_metadata(ort, filled):
    model = dense()
    if filled:
        model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
        model.doc_string, model.graph.doc_string = "A model.", "A graph."
        onnx.helper.set_model_props(model, {"labels": "a,b", "stride": "32"})
    ours = InferenceSession(model.SerializeToString(), providers=CPU).get_modelmeta()
    theirs = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert vars(ours) == {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"device": "cpu"}, 1e-5), ({"emulate": "M4", "samples": [X]}, 0.03)],
)
def test_an_initializer_is_overridden_for_one_run(ort, options, tolerance):
    content = overridable().SerializeToString()
    ours, theirs = InferenceSession(content, **options), ort.InferenceSession(content)
    for method in ("get_inputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    b, w = normal(32, seed=1), normal(32, 32, seed=1)
    for more in ({"b": b}, {}, {"b": -b}, {"w": w, "b": b}, {"w": w}, {}):
        assert_same(ours.run(None, {"x": X} | more), theirs.run(None, {"x": X} | more), tolerance)
    with pytest.raises(aneext.InputError, match="LoRA"):
        ours.run(None, {"x": X}, ort.RunOptions())


def test_an_old_model_has_no_overridable_initializers(ort):
    model = overridable()
    model.ir_version, model.opset_import[0].version = 3, 8
    content = model.SerializeToString()
    assert ort.InferenceSession(content).get_overridable_initializers() == []
    assert InferenceSession(content).get_overridable_initializers() == []


def test_bytes_find_external_data_only_where_the_options_say(ort, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(aneext.CompileError, match=r"weights\.bin.*give the model's path"):
        InferenceSession(path.read_bytes())
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    ours, theirs = (
        c(path.read_bytes(), options, CPU) for c in (InferenceSession, ort.InferenceSession)
    )
    assert_same(ours.run(None, {"x": X}), theirs.run(None, {"x": X}))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "ane"),
        ({"providers": CPU}, "cpu"),
        ({"providers": [(CPU[0], {"arena_extend_strategy": "kSameAsRequested"})]}, "cpu"),
        ({"providers": CPU, "device": "auto"}, "ane"),
        ({"providers": ["AzureExecutionProvider", *CPU], "enable_fallback": 0}, "ane"),
        ({"providers": ["CoreMLExecutionProvider", *CPU], "provider_options": [{}, {}]}, "ane"),
        ({"providers": [("CoreMLExecutionProvider", {"MLComputeUnits": "CPUOnly"})]}, "cpu"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_providers_choose_the_device(engine, arguments, expected):
    session = InferenceSession(dense().SerializeToString(), **arguments)
    assert session.program.device == expected
    providers = ["ANEExecutionProvider", *CPU] if expected == "ane" else CPU
    assert session.get_providers() == list(session.get_provider_options()) == providers


def test_providers_can_change_and_an_absent_one_warns(engine):
    with pytest.warns(RuntimeWarning, match="no CUDAExecutionProvider"):
        session = InferenceSession(dense().SerializeToString(), None, ["CUDAExecutionProvider"])
    first = session.get_providers()
    session.set_providers(CPU)
    assert session.program.device == "cpu"
    session.set_providers(first)
    assert session.program.device == "ane"


def test_options_reach_compile(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    content = integers().SerializeToString()
    session = InferenceSession(content, options, CPU, shapes={"batch": 4}, io_dtype="float32")
    assert session.get_session_options() is options
    assert session.program._options["threads"] == 3
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [4, 2]
    assert session.get_outputs()[-1].type == "tensor(float)"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"path_or_bytes": dense()}, "SerializeToString"),
        ({"path_or_bytes": b""}, "it is empty"),
        ({"path_or_bytes": b"notes"}, "no ONNX model"),
        ({"path_or_bytes": dense().SerializeToString()[:2000]}, "truncated"),
        ({"path_or_bytes": b"\x14\0\0\0ORTM" + bytes(64)}, r"give the \.onnx file"),
        ({"path_or_bytes": "absent.onnx"}, "absent.onnx"),
        ({"sess_options": CPU}, "SessionOptions or None, not list"),
        ({"providers": CPU[0]}, "must be a list"),
        ({"providers": [3]}, "a name and a dict"),
        ({"providers": CPU, "provider_options": []}, "for each provider"),
        ({"emulates": "M4"}, "'emulates' is no option.*emulate,"),
    ],
)
def test_a_bad_argument_is_named(arguments, complaint):
    with pytest.raises(aneext.Error, match=complaint):
        InferenceSession(**{"path_or_bytes": dense().SerializeToString()} | arguments)


@pytest.mark.parametrize(
    ("names", "feed", "complaint"),
    [
        ("y", {"x": X}, "must be a list"),
        (["z"], {"x": X}, "no output 'z'; the model has y"),
        (None, [X], "must be a dict"),
        (None, {}, '"x"'),
        (None, {"x": X, "w": X}, '"w"'),
        (None, {"x": X[0]}, "shape"),
    ],
)
def test_a_bad_run_is_named(names, feed, complaint):
    with pytest.raises(aneext.InputError, match=complaint):
        InferenceSession(dense().SerializeToString(), providers=CPU).run(names, feed)


def test_what_is_not_supported_names_the_alternative(ort):
    content = dense().SerializeToString()
    session = InferenceSession(content, providers=CPU)
    with pytest.raises(aneext.Error, match=r"program\.request"):
        session.io_binding()
    assert not hasattr(session, "io_binding")
    for name in ("enable_profiling", "optimized_model_filepath"):
        options = ort.SessionOptions()
        setattr(options, name, True if name == "enable_profiling" else "out.onnx")
        with pytest.raises(aneext.InputError, match=rf"{name}.*session\.program"):
            InferenceSession(content, options)
    options = ort.RunOptions()
    assert len(session.run(None, {"x": X}, options)) == 1
    options.terminate = True
    with pytest.raises(aneext.Error, match="terminate"):
        session.run(None, {"x": X}, options)
    for name in ("run_async", "run_with_ort_values", "end_profiling"):
        assert hasattr(ort.InferenceSession, name)
        with pytest.raises(aneext.Error, match=r"session\.program"):
            getattr(session, name)


def test_it_loads_on_first_use_and_needs_no_onnx_runtime(tmp_path):
    script = """if True:
        import sys
        import aneext
        assert "aneext.compat" not in sys.modules
        sys.modules.update(onnxruntime=None, onnx=None)
        try:
            aneext.compat.InferenceSession(sys.argv[1])
        except aneext.CompileError as error:
            print(error)
        del sys.modules["onnx"]
        session = aneext.compat.InferenceSession(sys.argv[1], device="cpu")
        print(session.run(None, {"x": [[0] * 32] * 2})[0].shape)"""
    command = [sys.executable, "-c", script, save(dense(), tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.endswith("pip install 'onnx>=1.16'\n(2, 32)\n"), done.stderr
