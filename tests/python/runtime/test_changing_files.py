"""A program keeps its answers, or raises, whatever happens to the files that it came from."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import aneext
import onnx_models
from engine_cases import run_python
from small_programs import assert_close

CHANGED = "has changed since the model was loaded"
IDS = np.arange(40, dtype=np.int32) * 3
LARGE = 20_000  # rows of a table: its file is mapped, and not copied


def weights(seed, rows=LARGE):
    rng = np.random.default_rng(seed)
    shapes = {"table": (rows, 64), "w": (64, 64), "b": (64,)}
    return {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def expected(seed, ids, rows=LARGE):
    table, w, b = weights(seed, rows).values()
    return table[ids] @ w + b


def write_onnx(folder, arrays, **options):
    text = "(int32[n] ids) => (y) { x = Gather(table, ids)  t = MatMul(x, w)  y = Add(t, b) }"
    onnx.save(onnx_models.parse(text, **arrays), folder / "model.onnx", **options)
    return folder / "model.onnx"


def write_external(folder, arrays):
    return write_onnx(folder, arrays, save_as_external_data=True, location="data")


def write_saved(folder, arrays):
    aneext.compile(write_onnx(folder, arrays), device="cpu").save(folder / "saved")
    return folder / "saved"


def write_package(folder, arrays):
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import get_new_symbol, types

    target = ct.target.iOS16

    @mb.program([mb.TensorSpec((get_new_symbol(),), types.int32)], opset_version=target)
    def program(ids):
        x = mb.gather(x=arrays["table"], indices=ids)
        return mb.linear(x=x, weight=arrays["w"].T, bias=arrays["b"])

    ct.convert(
        program,
        inputs=[ct.TensorType("ids", (ct.RangeDim(1, 64),), np.int32)],
        minimum_deployment_target=target,
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))
    return folder / "model.mlpackage"


@pytest.fixture(scope="module", params=[write_onnx, write_external, write_saved, write_package])
def exports(request, tmp_path_factory):
    """A model's path, and a folder with the same files for other weights."""
    old, new = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    request.param(new, weights(2))
    return request.param(old, weights(1)), new


@pytest.fixture
def model(exports, tmp_path):
    return shutil.copytree(exports[0].parent, tmp_path / "model") / exports[0].name


def overwrite(path, content):
    path.write_bytes(content)


def overwrite_keeping_the_date(path, content):
    before = path.stat()
    time.sleep(0.02)  # The system's clock for files can tick this slowly.
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_keeping_the_date_then_delete(path, content):
    overwrite_keeping_the_date(path, content)
    path.unlink()


def truncate(path, content):
    os.truncate(path, 0)


def move_then_overwrite(path, content):
    path.rename(path.with_name("moved")).write_bytes(content)


def delete(path, content):
    path.unlink()


def replace(path, content):
    path.with_name("next").write_bytes(content)
    path.with_name("next").rename(path)


def back_up(path, content):
    time.sleep(0.02)
    path.chmod(path.stat().st_mode)
    path.with_name("link").hardlink_to(path)
    path.with_name("link").unlink()


def move(path, content):
    path.rename(path.with_name(f"{path.name}.old"))


def change_files(folder, new, change):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        change(path, (new / path.relative_to(folder)).read_bytes())


def uses(program, tmp_path):
    """Each gives the answers for `IDS`."""
    queue, request = program.queue(), program.specialize({"ids": IDS.shape}).request()
    request.inputs["ids"][...] = IDS
    graph = aneext.chain(program)

    def saved():
        program.save(tmp_path / "again")
        return aneext.compile(tmp_path / "again", device="cpu")(IDS)

    def bound():
        request.run()
        return next(iter(request.outputs.values()))

    return [
        lambda: program(IDS),
        lambda: np.concatenate([program(IDS[:7]), program(IDS[7:])]),
        lambda: queue.submit(IDS).result(),
        bound,
        saved,
        lambda: pickle.loads(pickle.dumps(program))(IDS),
        lambda: aneext.compile(graph, device="cpu")(IDS),
        lambda: aneext.compile(program, emulate="M4")(IDS),
        lambda: aneext.compile(aneext.compress(program, "float16"), device="cpu")(IDS),
    ]


@pytest.mark.parametrize(
    "change", [overwrite, overwrite_keeping_the_date_then_delete, truncate, move_then_overwrite]
)
def test_a_program_that_needs_a_file_that_was_written_raises(model, exports, change, tmp_path):
    program = aneext.compile(model, device="cpu")
    assert_close(program(IDS), expected(1, IDS), 1e-5)
    calls = uses(program, tmp_path)
    change_files(model.parent, exports[1], change)
    for call in calls:
        with pytest.raises(aneext.CompileError, match=CHANGED):
            call()


@pytest.mark.parametrize("change", [delete, replace, back_up, move])
def test_what_leaves_the_content_alone_changes_nothing(model, exports, change, tmp_path):
    program = aneext.compile(model, device="cpu")
    calls, wanted = uses(program, tmp_path), expected(1, IDS)
    change_files(model.parent, exports[1], change)
    for call in calls if change is delete else calls[:4]:
        assert_close(call(), wanted)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_small_model_keeps_its_answers(change, tmp_path):
    (old := tmp_path / "old").mkdir()
    (new := tmp_path / "new").mkdir()
    write_onnx(new, weights(2, 200))
    calls = uses(aneext.compile(write_onnx(old, weights(1, 200)), device="cpu"), tmp_path)
    change_files(old, new, change)
    for call in calls:
        assert_close(call(), expected(1, IDS, 200))


@pytest.mark.parametrize("target", [{"device": "cpu"}, {"device": "ane"}, {"emulate": "M4"}])
def test_shapes_whose_weights_are_packed_keep_their_answers(target, engine, tmp_path):
    w, b = onnx_models.normal(1024, 1100) / 32, onnx_models.normal(1100)
    text = "(float[n, 1024] x) => (y) { t = MatMul(x, w)  y = Add(t, b) }"
    onnx.save(onnx_models.parse(text, w=w, b=b), path := tmp_path / "model.onnx")
    program, x = aneext.compile(path, **target), onnx_models.normal(2, 1024)
    program(x)
    onnx.save(onnx_models.parse(text, w=-w, b=-b), path)
    assert_close(program(x), x @ w + b)
    with pytest.raises(aneext.CompileError, match=CHANGED):
        program(x[:1])


@pytest.mark.parametrize("background", [False, True])
def test_the_guard_does_not_answer_from_a_file_that_was_written(background, engine, tmp_path):
    w = onnx_models.normal(1024, 1100) / 32
    text = "(float[2, 1024] x) => (y) { y = MatMul(x, w) }"
    onnx.save(onnx_models.parse(text, w=w), path := tmp_path / "model.onnx")
    x = onnx_models.normal(2, 1024)
    program = aneext.compile(path, samples=[x], background=background)
    program.ready()
    onnx.save(onnx_models.parse(text, w=-w), path)
    with pytest.raises(aneext.CompileError, match=CHANGED):
        program(x * 1e6)


def test_verbatim_text_that_was_written_is_not_compiled_again(engine, tmp_path):
    def write(factor):
        text = "program(1.3) { func main<ios18>(tensor<fp16, [1, 4, 1, 32]> x) {"
        text += f" tensor<fp16, [1, 4, 1, 32]> y = mul(x = x, y = fp16({factor})); }} -> (y); }}"
        (tmp_path / "model.mil").write_text(text + " " * (4 << 20))
        return aneext.compile(tmp_path, device=engine, verbatim=True)

    old = write(2)
    write(3)
    with pytest.raises(aneext.CompileError, match=CHANGED):
        old.specialize({})


def test_a_file_that_is_cut_in_the_middle_of_a_run_does_not_end_the_process(tmp_path):
    path = write_onnx(tmp_path, weights(1))
    code = f"""
import os, threading, numpy as np, aneext
content = open({str(path)!r}, "rb").read()
ids = np.random.default_rng(0).integers(0, {LARGE}, 50_000, np.int32)
raised = []
for trial in range(5):
    open({str(path)!r}, "wb").write(content)
    program = aneext.compile({str(path)!r}, device="cpu", threads=2)
    first = program(ids)
    threading.Timer(0.003 * trial, os.truncate, [{str(path)!r}, 0]).start()
    try:
        while np.array_equal(program(ids), first):
            pass
    except aneext.CompileError as error:
        raised.append({CHANGED!r} in str(error))
say(*raised)
"""
    assert run_python(code) == [True] * 5


@pytest.mark.parametrize("options", [[], ["-X", "faulthandler"]])
def test_only_bus_errors_in_our_own_mappings_are_caught(options, tmp_path):
    code = f"""
import mmap, os, aneext
from aneext._core import IrBytes
path = {str(tmp_path / "file")!r}
with open(path, "w+b") as file:
    file.truncate(8 << 20)
    ours, theirs = memoryview(IrBytes.map(path.encode())), mmap.mmap(file.fileno(), 0)
os.truncate(path, 0)
print(ours[1 << 20], flush=True)
print(theirs[1 << 20])
"""
    done = subprocess.run([sys.executable, *options, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("0\n", -signal.SIGBUS)
    assert ("Bus error" in done.stderr) == bool(options)


def test_a_file_for_each_tensor_does_not_use_up_the_descriptors(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.truncate(5 << 20)
    code = f"""
import resource
from aneext._core import IrBytes
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
say(len([IrBytes.map({bytes(tmp_path / "file")!r}) for _ in range(30)]))
"""
    assert run_python(code) == [30]
