"""Every type of GGUF tensor, against `gguf.dequantize`."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from aneext import CompileError
from aneext.llm._checkpoint import Blocks
from aneext.llm._gguf.blocks import tensor_weight
from aneext.llm._gguf.file import GgufFile
from gguf_files import HALVES, assert_same_values, random_blocks, write_entries

SHAPE = (20, 512)
# The levels' type, the values for each scale, the scales' type, and whether there are offsets.
FORMS = {
    "Q4_0": ("int4", 32, np.float16, False),
    "Q4_1": ("int4", 32, np.float32, True),
    "Q5_0": ("int8", 32, np.float16, False),
    "Q5_1": ("int8", 32, np.float32, True),
    "Q8_0": ("int8", 32, np.float16, False),
    "Q2_K": ("int4", 16, np.float32, True),
    "Q3_K": ("int4", 16, np.float32, False),
    "Q4_K": ("int4", 32, np.float32, True),
    "Q5_K": ("int8", 32, np.float32, True),
    "Q6_K": ("int8", 16, np.float32, False),
    "IQ4_NL": ("int8", 32, np.float16, False),
    "IQ4_XS": ("int8", 32, np.float32, False),
    "TQ1_0": ("int4", 256, np.float16, False),
    "TQ2_0": ("int4", 256, np.float16, False),
}
DENSE = ["F32", "F16", "BF16", "MXFP4"]
GRIDS = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


def stored(folder, data, kind):
    return tensor_weight(GgufFile(write_entries(folder / "a.gguf", {"w": (data, kind)})), "w")


def seeded(kind):
    if kind.name in DENSE:
        return gguf.quantize(np.random.default_rng(0).standard_normal(SHAPE, np.float32), kind)
    return random_blocks(kind, SHAPE)


def halves(data, kind):
    blocks = data.reshape(len(data), -1, gguf.GGML_QUANT_SIZES[kind][1])
    return [blocks[..., at : at + 2].view(np.float16) for at in HALVES.get(kind, (0,))]


@pytest.mark.parametrize("name", [*FORMS, *DENSE, *GRIDS])
@pytest.mark.parametrize(("first", "end"), [(0, 20), (3, 4), (7, 7), (17, 20)])
def test_rows_keep_their_values_in_a_small_form(tmp_path, name, first, end):
    data = seeded(Type[name])
    weight = stored(tmp_path, data, Type[name])
    assert weight.shape == SHAPE
    rows = weight.read(first, end)
    assert_same_values(rows, gguf.dequantize(data, Type[name])[first:end])
    if name in FORMS:
        group = SHAPE[1] // rows.scales.shape[1]
        assert (rows.dtype, group, rows.scales.dtype, rows.offsets is not None) == FORMS[name]
    else:
        assert rows.dtype == (np.float16 if name == "F16" else np.float32)


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    numbers=st.lists(
        st.sampled_from([0.0, -0.0, 6e-8, -65504.0])
        | st.floats(width=16, allow_nan=False, allow_infinity=False),
        min_size=2,
        max_size=5,
    ),
)
def test_any_finite_scale_and_minimum_keep_their_values(tmp_path_factory, name, seed, numbers):
    kind = Type[name]
    data = random_blocks(kind, (4, 512), seed)
    random = np.random.default_rng(seed)
    for half in halves(data, kind):
        half[...] = random.choice(numbers, half.shape)
    rows = stored(tmp_path_factory.mktemp("blocks"), data, kind).read(0, 4)
    assert_same_values(rows, gguf.dequantize(data, kind))


@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form[3]])
def test_a_scale_of_zero_keeps_its_minimum(tmp_path, name):
    data = seeded(Type[name])
    halves(data, Type[name])[0][...] = 0
    expected = gguf.dequantize(data, Type[name])
    assert expected.any()
    assert_same_values(stored(tmp_path, data, Type[name]).read(0, 20), expected)


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q8_0])
def test_the_plain_types_keep_the_scales_of_the_file(tmp_path, kind):
    data = seeded(kind)
    rows = stored(tmp_path, data, kind).read(0, 20)
    np.testing.assert_array_equal(rows.scales, halves(data, kind)[0][..., 0])


@pytest.mark.parametrize("kind", [Type.F32, Type.F16, Type.BF16, Type.Q8_0])
def test_a_vector_gives_floats(tmp_path, kind):
    data = gguf.quantize(np.linspace(-1, 1, 96, dtype=np.float32), kind)
    rows = stored(tmp_path, data, kind).read(5, 50)
    assert not isinstance(rows, Blocks)
    np.testing.assert_array_equal(rows, gguf.dequantize(data, kind)[5:50])


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("name", [*FORMS, "F16", "IQ2_S"])
def test_a_number_that_is_not_finite_is_refused(tmp_path, name, bad):
    kind = Type[name]
    for field in range(len(HALVES.get(kind, (0,)))):
        data = seeded(kind).view(np.uint8)
        halves(data, kind)[field][3, 1] = bad
        with pytest.raises(CompileError, match=r"a\.gguf.*'w' holds an infinity or a NaN"):
            stored(tmp_path, data, kind).read(0, 20)


def test_a_type_that_gguf_cannot_expand_is_refused_before_any_read(tmp_path):
    with pytest.raises(CompileError, match=r"a\.gguf.*'w' has the type I32"):
        stored(tmp_path, np.zeros((2, 32), np.int32), Type.I32)
