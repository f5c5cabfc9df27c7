"""Models that overflow fp16 are right, and with samples of other inputs wholly on the engine."""

import file_types
import flan_t5
import pytest
import zoo

import aneext

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_the_engine_has_the_work(program, chip, folder):
    program.save(folder)
    report = aneext.check(folder, chip)
    assert report.engine_share >= 0.95
    engine = [part for part in program.placement if "the engine takes these ops" in part.reason]
    assert len(engine) == [segment.device for segment in report.segments].count("ane") == 1


def options_for(chip):
    """No chip is the engine, or its double."""
    if chip is None and not aneext.is_available():
        pytest.skip("this test needs the engine or its double")
    return {"emulate": chip} if chip else {"device": "ane", "allow_cpu": True, "cache": False}


@pytest.mark.parametrize("chip", ["M1", "M4", None])
def test_magika_gives_onnx_runtimes_classes(chip, tmp_path):
    expected = file_types.expected_classes()
    with file_types.compile_magika(sampled=True, **options_for(chip)) as program:
        assert_the_engine_has_the_work(program, chip or "M4", tmp_path)
        assert file_types.classes(program) == expected
        assert program.stats.cpu_runs == 0
    with aneext.compile(tmp_path, **options_for(chip)) as loaded:
        assert file_types.classes(loaded) == expected


@pytest.mark.parametrize("chip", ["M1", "M4", None])
def test_flan_t5_gives_pytorchs_states_and_answers(chip, tmp_path):
    with (
        flan_t5.compile_encoder(sampled=True, **options_for(chip)) as encoder,
        flan_t5.compile_decoder(sampled=True, **options_for(chip)) as decoder,
    ):
        assert_the_engine_has_the_work(encoder, chip or "M4", tmp_path / "encoder")
        assert_the_engine_has_the_work(decoder, chip or "M4", tmp_path / "decoder")
        assert flan_t5.worst_cosine(encoder) >= 0.999
        assert flan_t5.right_answers(encoder, decoder) >= 11
        assert encoder.stats.cpu_runs == decoder.stats.cpu_runs == 0
    with aneext.compile(tmp_path / "encoder", **options_for(chip)) as loaded:
        assert flan_t5.worst_cosine(loaded) >= 0.999


@pytest.mark.parametrize("chip", ["M1", "M4", None])
def test_magika_is_right_with_no_option(chip):
    options = {"emulate": chip} if chip else {"cache": False}
    with file_types.compile_magika(**options) as program, pytest.warns(aneext.PrecisionWarning):
        assert file_types.classes(program) == file_types.expected_classes()
        program.warm_up(file_types.features("c"))
        cpu_runs = program.stats.cpu_runs
        assert file_types.classes(program) == file_types.expected_classes()
        assert program.stats.cpu_runs == cpu_runs


@pytest.mark.parametrize("chip", ["M1", "M4", None])
@pytest.mark.parametrize("waits", [False, True], ids=["at once", "after warm_up"])
def test_flan_t5_is_right_with_no_option(chip, waits):
    options = {"emulate": chip} if chip else {"cache": False}
    with (
        flan_t5.compile_encoder(**options) as encoder,
        flan_t5.compile_decoder(**options) as decoder,
        pytest.warns(aneext.PrecisionWarning),
    ):
        if waits:
            encoder.warm_up(flan_t5.encoder_inputs(flan_t5.PROMPTS)[0])
            decoder.warm_up(flan_t5.decoder_inputs(flan_t5.PROMPTS)[0])
        assert flan_t5.worst_cosine(encoder) >= 0.999
        assert flan_t5.right_answers(encoder, decoder) >= 11


@pytest.mark.parametrize("name", zoo.MODELS)
def test_samples_move_no_op_of_a_model_that_is_right_without(name):
    plain = aneext.check(zoo.onnx(name))
    sampled = aneext.check(zoo.onnx(name), samples=[zoo.inputs(name)])
    assert [part.device for part in sampled.segments] == [part.device for part in plain.segments]
    assert sampled.engine_share == plain.engine_share
