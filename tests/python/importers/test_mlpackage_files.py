"""Published packages, and what is said about a bad one."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext
from aneext.importers import import_model
from shared_files import needs_shared, shared

pytestmark = needs_shared
MODEL = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


def published(name):
    return shared(f"corpus/mlpackage/{name}.mlpackage")


def writable_copy(name, target):
    shutil.copytree(published(name), target, copy_function=shutil.copyfile)
    for folder in [target, *target.rglob("*")]:
        folder.chmod(0o700)
    return target


@pytest.fixture
def package(tmp_path):
    return writable_copy("silero-lut2", tmp_path / "model.mlpackage")


def random_inputs(program):
    rng = np.random.default_rng(0)
    shapes = {name: [n or 1 for n in spec.shape] for name, spec in program.inputs.items()}
    return {name: rng.random(shape) / 10 for name, shape in shapes.items()}


def test_silero_imports_to_the_program_that_apples_compiler_made():
    compiled = shared("corpus/silero-lut2")
    ours = str(import_model(published("silero-lut2"))).splitlines()
    apples = (compiled / "model.mil").read_text().splitlines()

    # Apple's compiler adds a line about itself, and sorts the inputs by name.
    def inputs(header):
        return sorted(re.findall(r"tensor<.*?> \w+|func \w+<\w+>", header))

    assert (ours[0], inputs(ours[2])) == (apples[0], inputs(apples[3]))
    assert ours[3:] == apples[4:]
    first, second = (aneext.compile(p, device="cpu") for p in (published("silero-lut2"), compiled))
    np.testing.assert_equal(first.run(random_inputs(second)), second.run(random_inputs(second)))


@pytest.mark.parametrize("name", ["dtln-aec", "silero-stft"])
def test_published_packages_run(name):
    program = aneext.compile(published(name), device="cpu")
    for y in program.run(random_inputs(program)).values():
        assert np.isfinite(y).all()
        assert y.any()


def test_neither_coremltools_nor_onnx_is_imported():
    script = "import aneext, sys; aneext.compile(sys.argv[1], device='cpu'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, published("silero-stft")])
    assert {b"coremltools", b"onnx"}.isdisjoint(modules.split())


@pytest.mark.parametrize("name", ["MODEL.MLPACKAGE/", "no suffix", "é.mlpackage//"])
def test_a_package_is_known_by_its_manifest(package, name):
    package.rename(package.parent / name)
    assert "audio_input" in aneext.compile(f"{package.parent}/{name}", device="cpu").inputs


def test_a_hugging_face_snapshot_links_to_its_blobs(package):
    repository = package.parent / "models--someone--silero"
    snapshot = repository / "snapshots" / "0123" / package.name
    (repository / "blobs").mkdir(parents=True)
    for number, name in enumerate(["Manifest.json", MODEL, WEIGHTS]):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to((package / name).rename(repository / "blobs" / str(number)))
    assert "audio_input" in aneext.compile(snapshot, device="cpu").inputs


def test_older_formats_say_how_to_convert():
    network = published("blazeface-nn")
    for path in (network, network / MODEL, shared("corpus/e5/espresso-digits")):
        with pytest.raises(aneext.CompileError, match=r'NeuralNetwork.*convert_to="mlprogram"'):
            aneext.compile(path)


@pytest.mark.parametrize("name", ["Manifest.json", MODEL, WEIGHTS])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    ],
)
def test_a_bad_download_is_named_as_one(package, name, damage, message):
    damage(package / name)
    with pytest.raises(aneext.CompileError, match=message) as raised:
        aneext.compile(package)
    assert str(package) in str(raised.value)


def test_a_zipped_package_is_named_as_one(package):
    archive = shutil.make_archive(package, "zip", package.parent, package.name)
    shutil.rmtree(package)
    with pytest.raises(aneext.CompileError, match=r"archive of an \.mlpackage.*unzip it first"):
        aneext.compile(shutil.move(archive, package))


def test_a_model_file_is_read_whatever_its_name(package):
    expected = str(import_model(package))
    assert str(import_model((package / MODEL).rename((package / MODEL).with_name("a")))) == expected
    with pytest.raises(aneext.CompileError, match="is a Core ML model"):
        aneext.compile((package / MODEL).with_name("a").read_bytes())


def edit_model(package, old, new):
    assert len(old) == len(new)
    content = (package / MODEL).read_bytes()
    assert old in content
    (package / MODEL).write_bytes(content.replace(old, new))


def through_the_manifest(package):
    (package / MODEL).rename(package.parent / "model.mlmodel")
    manifest = json.loads((package / "Manifest.json").read_text())
    manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"] = "../../model.mlmodel"
    (package / "Manifest.json").write_text(json.dumps(manifest))


def through_a_blob_path(package):
    (package / WEIGHTS).rename(package.parent / "weigh.bin")
    edit_model(package, b"weights/weight.bin", b"../../../weigh.bin")


def through_a_link(package):
    (package / WEIGHTS).symlink_to((package / WEIGHTS).rename(package.parent / "weight.bin"))


@pytest.mark.parametrize("escape", [through_the_manifest, through_a_blob_path, through_a_link])
def test_no_path_leaves_the_package(package, escape):
    escape(package)
    with pytest.raises(aneext.CompileError, match="out of the model's folder"):
        aneext.compile(package)


def test_unknown_ops_are_all_listed_at_once(package):
    edit_model(package, b"\x04relu", b"\x04r);u")
    edit_model(package, b"\x04sqrt", b"\x04cbrt")
    with pytest.raises(aneext.CompileError, match=r"does not support: cbrt, r\);u$"):
        aneext.compile(package)


def test_a_name_that_is_no_identifier_stays_text(package):
    edit_model(package, b"audio_input", b'a") = in(\n;')
    assert 'a") = in(\n;' in aneext.compile(package, device="cpu").inputs


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_model_raises_our_error_or_imports(tmp_path_factory, place, byte):
    package = tmp_path_factory.getbasetemp() / "damaged.mlpackage"
    if not package.exists():
        writable_copy("silero-stft", package)
    content = bytearray((published("silero-stft") / MODEL).read_bytes())
    content[place * 7919 % len(content)] = byte
    (package / MODEL).write_bytes(content)
    try:
        assert len(import_model(package).functions) == 1
    except aneext.CompileError as error:
        assert str(package) in str(error)


def test_lists_take_their_free_dimension_from_what_is_stored():
    program = aneext.compile(published("dtln-aec"), device="cpu")
    first = random_inputs(program)
    second = {name: 1 - x for name, x in first.items()}
    both = program.run({name: np.concatenate([first[name], second[name]]) for name in first})
    for row, inputs in enumerate((first, second)):
        for name, y in program.run(inputs).items():
            np.testing.assert_allclose(both[name][row], y[0], atol=1e-4, equal_nan=False)
