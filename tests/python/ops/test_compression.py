"""Every form of compressed weight, expanded whole and read by rows, against NumPy."""

import numpy as np
import pytest
from hypothesis import given

import aneext
from one_op import assert_same, floats, generators, quick, run_op, some_shape

RANGES = {"int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256)}


def check(g, weight, expected):
    """`gather` decodes single rows, from any bit offset; as an output, the weight is expanded."""
    rows = np.arange(len(expected), dtype=np.int32)[::-1]
    g.output("rows", g.gather(weight, g.input("which", rows.shape, "int32")))
    g.output("whole", weight)
    outputs = aneext.compile(g, device="cpu").run({"which": rows})
    assert outputs["whole"].dtype == expected.dtype
    assert_same(outputs["whole"], expected)
    assert_same(outputs["rows"], expected[rows])


def blocked(rng):
    """The number of blocks along each axis, and a shape that they divide."""
    blocks = rng.choice([1, 1, 2, 3], rng.integers(2, 5))
    sizes = rng.choice([1, 1, 2, 5], len(blocks))
    sizes[1] *= rng.choice([1, 9])
    return tuple(blocks), tuple(blocks * sizes)


def spread(per_block, shape):
    for axis, size in enumerate(shape):
        per_block = per_block.repeat(size // per_block.shape[axis], axis)
    return per_block


def float_type(rng):
    return np.dtype(rng.choice(["float16", "float32"]))


def some_mask(rng, shape):
    mask = rng.random(shape) < 0.4
    mask.flat[0] = True
    return mask


@quick
@given(generators)
@pytest.mark.parametrize("sparse", [False, True])
def test_blockwise_scales(sparse, rng):
    blocks, shape = blocked(rng)
    stored, dtype = str(rng.choice(list(RANGES))), float_type(rng)
    data, offset = rng.integers(*RANGES[stored], shape), rng.integers(*RANGES[stored], blocks)
    scale = floats(rng, blocks).astype(dtype)
    g = aneext.Graph()
    shifted = bool(rng.integers(2))
    scaling = {"scale": scale, "offset": g.constant(offset, stored) if shifted else None}
    expected = (data - spread(offset, shape) * shifted).astype(dtype) * spread(scale, shape)
    if not sparse:
        check(g, g.constexpr_blockwise_shift_scale(g.constant(data, stored), **scaling), expected)
        return
    mask = some_mask(rng, shape)
    operands = g.constant(mask.astype(int), "uint1"), g.constant(data[mask], stored)
    new_mask, values = g.constexpr_sparse_blockwise_shift_scale(*operands, **scaling)
    check(g, g.constexpr_sparse_to_dense(values, new_mask), expected * mask)


@quick
@given(generators)
@pytest.mark.parametrize("sparse", [False, True])
def test_palettes(sparse, rng):
    blocks, shape = blocked(rng)
    bits, vector = int(rng.choice([1, 2, 3, 4, 6, 8])), int(rng.choice([1, 1, 3]))
    axis = int(rng.integers(len(shape)))
    indices = rng.integers(2**bits, size=shape)
    lut = floats(rng, (*blocks, 2**bits, vector)).astype(float_type(rng))
    block_of = [
        at * count // size for at, count, size in zip(np.indices(shape), blocks, shape, strict=True)
    ]
    entries = np.moveaxis(lut[(*block_of, indices)], -1, axis + 1)
    expected = entries.reshape(*shape[:axis], -1, *shape[axis + 1 :])
    g = aneext.Graph()
    if not sparse:
        check(g, g.constexpr_lut_to_dense(g.constant(indices, f"uint{bits}"), lut, axis), expected)
        return
    mask = some_mask(rng, shape)
    operands = g.constant(mask.astype(int), "uint1"), g.constant(indices[mask], f"uint{bits}")
    new_mask, values = g.constexpr_lut_to_sparse(*operands, lut, axis)
    check(g, g.constexpr_sparse_to_dense(values, new_mask), expected * mask.repeat(vector, axis))


def packed(values, bits):
    fields = np.unpackbits(values.astype(np.uint8).reshape(-1, 1), 1, bits, "little")
    return np.packbits(fields, bitorder="little")


@quick
@given(generators)
def test_the_ios16_forms(rng):
    shape, dtype = (int(rng.integers(1, 40)), int(rng.integers(1, 60))), float_type(rng)
    bits = int(rng.choice([1, 2, 4, 6, 8]))
    indices, lut = rng.integers(2**bits, size=shape), floats(rng, 2**bits).astype(dtype)
    g = aneext.Graph()
    check(g, g.constexpr_lut_to_dense(packed(indices, bits), lut, shape=shape), lut[indices])

    mask, dense = some_mask(rng, shape), floats(rng, shape).astype(dtype)
    g = aneext.Graph()
    check(g, g.constexpr_sparse_to_dense(dense[mask], packed(mask, 1), shape), dense * mask)

    axis = int(rng.integers(2))
    data = rng.integers(256, size=shape).astype(np.uint8)
    zero = rng.integers(256, size=shape[axis] if rng.integers(2) else ()).astype(np.uint8)
    scale = floats(rng, shape[axis] if rng.integers(2) else ()).astype(dtype)
    along = [-1, 1] if axis == 0 else [1, -1]
    expected = (data.astype(dtype) - zero.reshape(along)) * scale.reshape(along)
    g = aneext.Graph()
    check(g, g.constexpr_affine_dequantize(data, zero, scale, axis), expected)


def test_a_large_weight_is_expanded_in_pieces():
    rng = np.random.default_rng(0)
    data, scale = rng.integers(-8, 8, (301, 1023)), floats(rng, (301, 31)).astype(np.float16)
    g = aneext.Graph()
    weight = g.constexpr_blockwise_shift_scale(g.constant(data, "int4"), scale)
    check(g, weight, data.astype(np.float16) * spread(scale, data.shape))


def test_a_quantised_palette():
    rng = np.random.default_rng(0)
    indices, lut = (
        rng.integers(4, size=(5, 12)),
        rng.integers(-99, 99, (1, 1, 4, 1)).astype(np.int8),
    )
    g = aneext.Graph()
    table = g.constexpr_blockwise_shift_scale(lut, np.full((1, 1, 1, 1), 0.5, np.float16))
    weight = g.constexpr_lut_to_dense(g.constant(indices, "uint2"), table)
    check(g, weight, (lut.ravel()[indices] / 2).astype(np.float16))


def test_a_mask_must_match_its_values():
    g = aneext.Graph()
    g.output(
        "y", g.constexpr_sparse_to_dense(np.ones(2, np.float32), g.constant([1, 1, 1, 0], "uint1"))
    )
    with pytest.raises(aneext.CompileError, match="3 bits set, but there are 2 values"):
        aneext.compile(g, device="cpu")


@quick
@given(generators)
def test_quantize_and_dequantize(rng):
    x = np.round(floats(rng, some_shape(rng)) * 200) / 4  # With ties, and values that saturate.
    axis, dtype = int(rng.integers(x.ndim)), str(rng.choice(["int8", "uint8"]))
    low, high = RANGES[dtype]
    scale = rng.choice([0.5, 0.3], x.shape[axis]).astype(np.float32)
    zero = rng.integers(low, high, x.shape[axis]).astype(dtype)
    along = [-1 if i == axis else 1 for i in range(x.ndim)]
    options = {"scale": scale, "zero_point": zero, "axis": axis}
    steps = np.clip(np.round(x / scale.reshape(along)) + zero.reshape(along), low, high - 1)
    assert_same(run_op("quantize", {"input": x}, output_dtype=dtype, **options), steps)
    restored = (steps - zero.reshape(along)) * scale.reshape(along)
    assert_same(run_op("dequantize", {"input": steps.astype(dtype)}, **options), restored)
