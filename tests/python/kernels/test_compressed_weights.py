"""Layers whose weights stay compressed, against PyTorch on the weights expanded by NumPy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import aneext
from layer_cases import Case, examples

RANGES = {"int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256)}


def blocks_of(case, shape):
    return [case.pick(1, 1, *(n for n in (2, 4, size) if size % n == 0)) for size in shape]


def spread(per_block, shape):
    return np.kron(per_block, np.ones(np.floor_divide(shape, per_block.shape), per_block.dtype))


def blockwise(case, shape):
    dtype, blocks = case.pick(*RANGES), blocks_of(case, shape)
    codes, offset = (case.rng.integers(*RANGES[dtype], size) for size in (shape, blocks))
    scale = (case.rng.standard_normal(blocks) / 64).astype(case.pick(np.float16, np.float32))
    offsets = case.pick([], [case.g.constant(offset, dtype)])
    value = case.g.constexpr_blockwise_shift_scale(case.g.constant(codes, dtype), scale, *offsets)
    return value, (codes - spread(offset, shape) * len(offsets)) * spread(scale, shape)


def affine(case, shape):
    dtype, axis = case.pick("int8", "uint8"), case.pick(0, 1)
    along = [size if i == axis else 1 for i, size in enumerate(shape)]
    codes = case.rng.integers(*RANGES[dtype], shape, dtype)
    zero = case.rng.integers(*RANGES[dtype], case.pick(along, ()), dtype)
    scale = np.float32(case.rng.standard_normal(case.pick(along, ())) / 64)
    value = case.g.constexpr_affine_dequantize(codes, zero.squeeze(), scale.squeeze(), axis)
    return value, (codes.astype(float) - zero) * scale


def palettized(case, shape):
    bits, blocks = case.pick(4, 1, 2, 3, 6), blocks_of(case, shape)
    indices = case.rng.integers(0, 2**bits, shape)
    lut = case.rng.standard_normal((*blocks, 2**bits, 1)).astype(np.float16)
    table = spread(np.arange(np.prod(blocks)).reshape(blocks), shape)
    value = case.g.constexpr_lut_to_dense(case.g.constant(indices, f"uint{bits}"), lut)
    return value, lut.reshape(-1, 2**bits)[table, indices]


@examples(200)
def test_compressed_weights(data):
    case = Case(data)
    g = case.g
    rows, inputs, outputs = case.pick(1, 2, 9), case.pick(32, 64, 7, 20), case.pick(64, 32, 6)
    layer = case.pick("linear", "matmul", "left matmul", "conv", "conv_transpose")
    shape = (inputs, outputs) if layer in ("matmul", "conv_transpose") else (outputs, inputs)
    taps = case.pick(1, 3)
    shape += (taps,) * layer.startswith("conv")
    weight, dense = case.pick(blockwise, affine, palettized)(case, shape)
    dense = torch.from_numpy(dense).double()

    if layer == "conv":
        groups = case.pick(1, 2)
        x = case.operand((1, inputs * groups, rows + taps - 1))
        pair = g.conv(x.value, weight, groups=groups), F.conv1d(x.array, dense, groups=groups)
    elif layer == "conv_transpose":
        x = case.operand((1, inputs, rows))
        pair = g.conv_transpose(x.value, weight), F.conv_transpose1d(x.array, dense)
    elif layer == "linear":
        x = case.operand((rows, inputs))
        pair = g.linear(x.value, weight), x.array @ dense.T
    elif layer == "matmul":
        x = case.operand((rows, inputs))
        pair = g.matmul(x.value, weight), x.array @ dense
    else:
        x = case.operand((inputs, rows))
        pair = g.matmul(g.cast(weight, "fp32"), x.value), dense @ x.array
    # A weight that is expanded at load is rounded to its own type.
    case.check(*pair, tolerance=1e-3 if weight.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("length", [1, 9])
@pytest.mark.parametrize("groups", [2, 3, 6])
def test_blocks_that_straddle_the_groups_of_a_transposed_convolution(groups, length):
    rng = np.random.default_rng(0)
    codes = rng.integers(-128, 128, (48, 5, 3), np.int8)
    scale = np.float32([1, 2, 4]).reshape(3, 1, 1)
    x = np.float32(rng.integers(-4, 5, (1, 48, length)))
    g = aneext.Graph()
    weight = g.constexpr_blockwise_shift_scale(codes, scale)
    g.output("y", g.conv_transpose(g.input("x", x.shape), weight, groups=groups))
    dense = torch.from_numpy(codes * spread(scale, codes.shape))
    expected = F.conv_transpose1d(torch.from_numpy(x), dense, groups=groups)
    np.testing.assert_array_equal(aneext.compile(g, device="cpu")(x), expected)
