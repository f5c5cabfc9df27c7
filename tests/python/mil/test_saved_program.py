"""What `program.save` writes, and what becomes of folders that are old, foreign or damaged."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from coremltools.libmilstoragepython import _BlobStorageReader
from hypothesis import given, settings
from hypothesis import strategies as st

import aneext

SAMPLES = Path(__file__).parent / "saved"
WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4) / 4
SCALE = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.eye(4, dtype=np.float32)


def scaled_layer(input_name="the input", output_name="résultat:0", parameter_name="scale/0"):
    g = aneext.Graph()
    layer = g.linear(g.input(input_name, (4, 4), "float32"), weight=WEIGHT)
    g.output(output_name, layer * g.parameter(parameter_name, SCALE))
    return aneext.compile(g, device="cpu")


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_every_released_format_opens_whole(version):
    program = aneext.compile(SAMPLES / version, device="cpu")
    np.testing.assert_array_equal(program.run({"the input": X})["résultat:0"], WEIGHT.T * SCALE)
    program.set_parameters({"scale/0": -SCALE})
    np.testing.assert_array_equal(program(X), WEIGHT.T * -SCALE)


def test_the_sample_of_version_2_keeps_its_named_dimensions():
    program = aneext.compile(SAMPLES / "version-2", device="cpu")
    with pytest.raises(aneext.InputError, match=r'"côté" is 1 in input "the input", but 4'):
        program(X[:1])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True))
def test_any_names_come_back(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("saved")
    scaled_layer(*names).save(folder)
    program = aneext.compile(folder, device="cpu")
    program.set_parameters({names[2]: SCALE + 1})
    np.testing.assert_array_equal(program.run({names[0]: X})[names[1]], WEIGHT.T * (SCALE + 1))


def test_coremltools_reads_our_weights(tmp_path):
    scaled_layer().save(tmp_path)
    reader = _BlobStorageReader(str(tmp_path / "weights/weight.bin"))
    np.testing.assert_array_equal(reader.read_float_data(64), WEIGHT.ravel())


def test_a_program_can_be_saved_over_the_files_that_it_maps(tmp_path):
    scaled_layer().save(tmp_path)
    program = aneext.compile(tmp_path, device="cpu")
    program.set_parameters({"scale/0": SCALE * 2})
    program.save(tmp_path)
    for loaded in (program, aneext.compile(tmp_path, device="cpu")):
        np.testing.assert_array_equal(loaded(X), WEIGHT.T * SCALE * 2)


def test_a_program_that_could_not_be_loaded_does_not_replace_one_that_can(tmp_path):
    def nested(depth):
        return g.cond(flag, lambda: nested(depth - 1), lambda: flag) if depth else ~flag

    g = aneext.Graph()
    flag = g.input("flag", (), "bool")
    g.output("y", nested(70))
    scaled_layer().save(tmp_path)
    with pytest.raises(aneext.Error, match=r"cannot save.*limit of 64"):
        aneext.compile(g, device="cpu").save(tmp_path)
    np.testing.assert_array_equal(aneext.compile(tmp_path, device="cpu")(X), WEIGHT.T * SCALE)


def test_saves_and_loads_at_the_same_time_never_mix_two_programs(tmp_path):
    def gives_zero(value):
        g = aneext.Graph()
        g.output("y", g.parameter("p", np.full(16, value)) - np.full(16, value))
        return aneext.compile(g, device="cpu")

    def keep_saving(program):
        for _ in range(100):
            program.save(tmp_path)

    gives_zero(0.0).save(tmp_path)
    with ThreadPoolExecutor() as pool:
        savers = [pool.submit(keep_saving, gives_zero(value)) for value in (1.0, 2.0, 3.0)]
        while not all(saver.done() for saver in savers):
            with contextlib.suppress(aneext.CompileError):
                assert not aneext.compile(tmp_path, device="cpu")().any()
    assert [saver.exception() for saver in savers] == [None] * 3
    assert not aneext.compile(tmp_path, device="cpu")().any()
    assert {path.name for path in tmp_path.iterdir()} == {"aneext.manifest", "model.mil", "weights"}


def test_someone_elses_model_is_not_overwritten(tmp_path):
    (tmp_path / "model.mil").write_text("precious")
    with pytest.raises(aneext.InputError, match="would be lost"):
        scaled_layer().save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = int32(1)", "format_version = int32(4)", "version 4.*upgrade aneext"),
        ("format_version", "version", "no format_version"),
        ("inputs =", "unfinished = bool(true), inputs =", "interrupted"),
        ('"scale/0"', '"the input"', "each once"),
        ("[4, 3]", "[3, 4]", "but model.mil declares"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(old, new, message, tmp_path):
    scaled_layer().save(tmp_path)
    manifest = tmp_path / "aneext.manifest"
    manifest.write_text(manifest.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(aneext.CompileError, match=message):
        aneext.compile(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [("model.espresso.net", "convert_to"), ("model0", "pipeline"), ("notes", "no model.mil")],
)
def test_other_folders_are_explained(content, message, tmp_path):
    (tmp_path / content).touch()
    with pytest.raises(aneext.CompileError, match=message):
        aneext.compile(tmp_path)


@pytest.mark.parametrize("name", ["model.mil", "aneext.manifest", "weights/parameters.bin"])
def test_a_git_lfs_pointer_is_named_in_place_of_any_file(name, tmp_path):
    scaled_layer().save(tmp_path)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(aneext.CompileError, match=f'{name}" is a Git LFS pointer'):
        aneext.compile(tmp_path, device="cpu")
