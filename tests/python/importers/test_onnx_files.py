"""Reading ONNX files: where the weights are, and what is said about a bad file."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext.graph._arrays import from_constant
from aneext.importers import import_model
from aneext.importers.onnx import ops
from onnx_models import check, normal, parse, save

TABLE = normal(100, 16)
IDS = {"ids": np.array([3, 99, -1])}


def lookup():
    return parse("(int64[n] ids) => (float[n, 16] y) { y = Gather(table, ids) }", table=TABLE)


def with_external_data(folder, location="weights.bin"):
    folder.mkdir(parents=True, exist_ok=True)
    model = lookup()
    (folder / "weights.bin").write_bytes(b"abc" + TABLE.tobytes())
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, location, 3, TABLE.nbytes)
    tensor.ClearField("raw_data")
    return save(model, folder)


def assert_looks_up(path):
    np.testing.assert_array_equal(aneext.compile(path, device="cpu")(**IDS), TABLE[IDS["ids"]])


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_mapped_and_not_copied(tmp_path, external):
    path = with_external_data(tmp_path) if external else save(lookup(), tmp_path)
    assert_looks_up(path)
    if external:  # A small file would be copied.
        os.truncate(tmp_path / "weights.bin", 5 << 20)
    else:
        (model := lookup()).doc_string = " " * (5 << 20)
        onnx.save(model, path)
    (gather,) = import_model(path).function()[0].ops
    table = from_constant(dict(gather.arguments)["x"][0])
    holder = tmp_path / "weights.bin" if external else path
    start = holder.read_bytes().index(TABLE.tobytes())
    with holder.open("r+b") as file:
        file.seek(start)
        file.write(np.float32(1234).tobytes())
    assert table[0, 0] == 1234


def test_external_data_that_was_loaded_and_saved_inside(tmp_path):
    model = onnx.load(with_external_data(tmp_path))
    assert model.graph.initializer[0].HasField("data_location")
    assert_looks_up(save(model, tmp_path))


def test_a_large_tensor_with_too_many_bytes_is_corrupt(tmp_path):
    model = lookup()
    model.graph.initializer[0].dims[1] = 15
    with pytest.raises(aneext.CompileError, match="has 6400 bytes and needs 6000"):
        aneext.compile(save(model, tmp_path), device="cpu")


def test_any_case_of_suffix_and_any_bytes_in_the_path(tmp_path):
    path = with_external_data(tmp_path / "modèle 1")
    assert_looks_up(str(path.rename(path.with_name("MODEL.ONNX"))))


def test_a_hugging_face_snapshot_links_to_its_blobs(tmp_path):
    repository = tmp_path / "models--someone--table"
    with_external_data(repository / "blobs")
    snapshot = repository / "snapshots" / "0123" / "onnx"
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
    assert_looks_up(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../weights.bin", "{outside}/weights.bin", "link.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    with_external_data(tmp_path)
    path = with_external_data(tmp_path / "model", location.format(outside=tmp_path))
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "weights.bin")
    with pytest.raises(aneext.CompileError, match="out of the model's folder"):
        aneext.compile(path, device="cpu")


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing|does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    ],
)
def test_a_bad_download_is_named_as_one(tmp_path, name, damage, message):
    path = with_external_data(tmp_path)
    damage(tmp_path / name)
    with pytest.raises(aneext.CompileError, match=message) as raised:
        aneext.compile(path, device="cpu")
    assert name in str(raised.value)


def test_unsupported_ops_are_all_listed_at_once(tmp_path):
    model = parse("""(float[2, 2] x, bool c) => (float y) {
        a = Det(x)
        b = local.Mystery(a)
        y = If(c) <then_branch = t () => (float r) { r = Unique(b) },
                   else_branch = e () => (float s) { s = Det(x) }> }""")
    with pytest.raises(aneext.CompileError, match=r"support: Det, Unique, local\.Mystery$"):
        aneext.compile(save(model, tmp_path))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu <mystery = 1> (x)", "Relu 'y'.*mystery"),
        ("y = Conv <mystery = 1> (x, x)", "Conv 'y'.*mystery"),
        ("y = MatMul(x, x)", "MatMul 'y'.*inner dimensions"),
        ("y = LpPool <kernel_shape = [999999999], p = 3> (x)", "kernel of over 1024"),
        ("y = Split <num_outputs = 999999999> (x)", "but it has 1 output"),
        ("y = Add(x, nothing)", "'nothing' is not defined"),
        ("y = Add(x, z)\nz = Relu(y)", "cycle"),
        ("y = Cast <to = 17> (x)", "FLOAT8E4M3FN"),
        ("k = Constant <value_int = 5000000000> ()\ny = Add(k, k)", "does not fit in int32"),
        ("k = Constant <value_int = 5000000000> ()\ny = Max(k, k)", "does not fit in int32"),
        ("k = Constant <value_int = 2000000000> ()\ny = Add(k, k)", "does not fit in int32"),
    ],
)
def test_what_cannot_be_imported_is_named(tmp_path, body, message):
    model = parse(f"(float[1, 2, 3] x) => (float y) {{ {body} }}")
    with pytest.raises(aneext.CompileError, match=message):
        aneext.compile(save(model, tmp_path))


def test_a_few_bytes_that_describe_too_much_are_refused_unbuilt(tmp_path):
    function = '<domain: "local", opset_import: ["": 21, "local": 1]> f{} (a) => (c) {{ {} }}'
    bodies = [f"b = local.f{i + 1}(a)\nc = local.f{i + 1}(b)" for i in range(25)] + ["c = Neg(a)"]
    calls = "(float[1] x) => (float[1] y) { y = local.f0(x) }" + "".join(
        function.format(*each) for each in enumerate(bodies)
    )
    grid = f"""(float{[1] * 11} x, float{[1] * 10 + [9]} at) => (float y) {{
        y = GridSample <mode = "cubic"> (x, at) }}"""
    sparse = parse("() => (float y) { y = Abs(s) }")
    parts = map(onnx.numpy_helper.from_array, [np.ones(1), np.array([0])], "s_")
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**30]))
    for model, message in [
        (parse(calls), "more than 1000000 nodes"),
        (parse(grid), "over 4 axes"),
        (sparse, "sparse elements"),
        (parse("(float x, int64[65536] a) => (float y) { y = Unsqueeze(x, a) }"), "too long"),
    ]:
        with pytest.raises(aneext.CompileError, match=message):
            aneext.compile(save(model, tmp_path))


def nested_loops(depth):
    nodes = f"y{depth} = Add(x{depth}, x{depth})"
    for level in reversed(range(depth)):
        inner = level + 1
        body = f"b (int64 i, bool c, float x{inner}) => (bool c, float y{inner}) {{ {nodes} }}"
        nodes = f"y{level} = Loop <body = {body}> (n, , x{level})"
    return parse(f"(float x0) => (float y0) {{ {nodes} }}", n=np.int64(16))


def test_nested_loops_are_not_all_unrolled(tmp_path):
    ops = check(nested_loops(4), tmp_path, {"x0": np.zeros((), np.float32)})
    assert ops.count("while_loop") == 16
    with pytest.raises(aneext.CompileError, match="limit of 6"):
        aneext.compile(save(nested_loops(20), tmp_path))


def test_float64_warns(tmp_path):
    model = parse("(double[2] x) => (double[2] y) { y = Neg(x) }")
    with pytest.warns(RuntimeWarning, match="will run in float32"):
        check(model, tmp_path, {"x": np.array([1.0, -2.0])})


def test_float64_inside_a_model_warns(tmp_path):
    model = parse("(int64[2] x) => (int64[2] y) { d = Cast <to = 11> (x)\ny = Cast <to = 7> (d) }")
    with pytest.warns(Warning, match="will run in float32"):
        aneext.compile(save(model, tmp_path), device="cpu")


def test_port_names_are_kept_and_nodes_may_be_unsorted(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(t)\nt = Exp(x) }")
    model.graph.input[0].name = model.graph.node[1].input[0] = 'onnx::In "1"'
    model.graph.output[0].name = model.graph.node[0].output[0] = "/out/0"
    program = aneext.compile(save(model, tmp_path), device="cpu")
    assert program.run({'onnx::In "1"': np.zeros(2)})["/out/0"].tolist() == [-1, -1]


def test_sparse_and_listed_initializers(tmp_path):
    model = parse("(float[2, 3] x) => (float[2, 3] y) { h = Cast <to = 1> (k)\ny = Sum(x, s, h) }")
    half = onnx.helper.make_tensor("k", onnx.TensorProto.FLOAT16, [3], [0.5, -1.0, 3.0])
    values = onnx.numpy_helper.from_array(np.float32([7, 8]), "s")
    indices = onnx.numpy_helper.from_array(np.array([1, 5]))
    model.graph.initializer.append(half)
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    check(model, tmp_path, {"x": normal(2, 3)})


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_raises_our_error_or_imports(tmp_path_factory, changes):
    model = parse(
        """(float[1, 1, n, 4] x) => (float[1, m] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w)
            p = MaxPool <kernel_shape = [2, 2]> (c)
            y = Reshape(p, shape) }""",
        w=normal(1, 1, 1, 2),
        shape=[1, -1],
    )
    content = bytearray(model.SerializeToString())
    for place, byte in changes:
        content[place % len(content)] = byte
    path = tmp_path_factory.mktemp("damaged") / "model.onnx"
    path.write_bytes(content)
    try:
        assert import_model(path).functions == ["main"]
    except aneext.CompileError as error:
        assert str(path) in str(error)


def test_the_manual_lists_the_ops_of_the_code():
    page = (Path(__file__).parents[3] / "docs" / "ops.md").read_text("utf-8")
    listed = re.search(r"(?s)list_onnx_ops.py .*?-->(.*?)\n## ", page)[1]
    assert re.findall(r"[\w.]*\w", listed) == ops.supported(), "run scripts/list_onnx_ops.py"
