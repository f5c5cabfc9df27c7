"""Real models whose values leave the range of fp16."""

import file_types
import flan_t5


def test_magika_on_the_cpu_gives_onnx_runtimes_classes():
    expected = file_types.expected_classes()
    assert len(set(expected.values())) == 20
    with file_types.compile_magika(device="cpu") as program:
        assert file_types.classes(program) == expected


def test_flan_t5_on_the_cpu_gives_pytorchs_states_and_answers():
    with (
        flan_t5.compile_encoder(device="cpu") as encoder,
        flan_t5.compile_decoder(device="cpu") as decoder,
    ):
        assert flan_t5.worst_cosine(encoder) >= 0.99999
        assert flan_t5.right_answers(encoder, decoder) == len(flan_t5.PROMPTS)
