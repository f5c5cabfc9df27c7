"""Convolution and pooling on the CPU, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

from layer_cases import Case, examples, sizes
from one_op import assert_near, floats, run_op


def per_axis(data, rank, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))


def channels_of(case):
    """Groups, and the inputs and outputs of each."""
    if case.pick(False, False, True):
        return case.pick(3, 8, 37), 1, case.pick(1, 1, 2)
    return case.pick(1, 1, 2, 3), case.data.draw(sizes(10)), case.data.draw(sizes(20))


@examples(150)
def test_conv(data):
    case = Case(data)
    rank = data.draw(sizes(3))
    groups, inputs, outputs = channels_of(case)
    kernel, strides, dilations = (per_axis(data, rank, 1, high) for high in (3, 3, 2))
    pad = per_axis(data, 2 * rank, 0, 2)
    space = np.multiply(np.subtract(kernel, 1), dilations) + per_axis(data, rank, 1, 6)
    x = case.operand((case.pick(1, 2), groups * inputs, *space))
    weight = case.operand((groups * outputs, inputs, *kernel))
    bias = case.operand((groups * outputs,))

    actual = case.g.conv(
        x.value, weight.value, bias.value, strides, "custom", pad, dilations, groups
    )
    padded = F.pad(x.array, np.reshape(pad, (-1, 2))[::-1].ravel().tolist())
    convolve = getattr(F, f"conv{rank}d")
    expected = convolve(padded, weight.array, bias.array, strides, 0, dilations, groups)
    case.check(*case.epilogue(actual, expected))


@examples(25)
def test_wide_3x3_conv(data):
    case = Case(data)
    inputs, outputs = case.pick(32, 80, 144), case.pick(16, 21, 48)
    pad = per_axis(data, 4, 0, 2)
    groups = case.pick(1, 1, 3)
    x = case.operand((case.pick(1, 3), groups * inputs, case.pick(8, 13, 33), case.pick(8, 14, 31)))
    weight = case.operand((groups * outputs, inputs, 3, 3), scale=1 / np.sqrt(9 * inputs))
    bias = case.operand((groups * outputs,))
    actual = case.g.conv(
        x.value, weight.value, bias.value, pad_type="custom", pad=pad, groups=groups
    )
    expected = F.conv2d(F.pad(x.array, pad[2:] + pad[:2]), weight.array, bias.array, groups=groups)
    case.check(*case.epilogue(actual, expected))


@examples(60)
def test_conv_of_few_channels(data):
    case = Case(data)
    groups, inputs, outputs = case.pick((1, 3, 16), (3, 8, 8), (2, 16, 24), (19, 1, 1), (32, 1, 1))
    kernel, strides = [case.pick(1, 3, 5), case.pick(3, 5, 7)], per_axis(data, 2, 1, 2)
    pad = per_axis(data, 2, 0, 3) + per_axis(data, 2, 0, kernel[1] // 2)
    x = case.operand((case.pick(1, 2), groups * inputs, case.pick(9, 12), case.pick(14, 21, 40)))
    weight, bias = (
        case.operand((groups * outputs, inputs, *kernel)),
        case.operand((groups * outputs,)),
    )
    dilations = [case.pick(1, 2), 1]
    actual = case.g.conv(
        x.value, weight.value, bias.value, strides, "custom", pad, dilations, groups
    )
    padded = F.pad(x.array, pad[2:] + pad[:2])
    expected = F.conv2d(padded, weight.array, bias.array, strides, 0, dilations, groups)
    case.check(*case.epilogue(actual, expected))


@examples(30)
def test_wide_conv_of_a_signal(data):
    case = Case(data)
    inputs, outputs, taps = (
        case.pick(32, 80, 144),
        case.pick(16, 21, 48),
        case.pick(3, 4, 7, 11, 33),
    )
    dilation, pad = case.pick(1, 3, 5), per_axis(data, 2, 0, 12)
    groups = case.pick(1, 1, 2)
    x = case.operand((case.pick(1, 3), groups * inputs, taps * dilation + case.pick(85, 431)))
    weight = case.operand((groups * outputs, inputs, taps), scale=1 / np.sqrt(taps * inputs))
    bias = case.operand((groups * outputs,))
    actual = case.g.conv(x.value, weight.value, bias.value, [1], "custom", pad, [dilation], groups)
    expected = F.conv1d(F.pad(x.array, pad), weight.array, bias.array, 1, 0, dilation, groups)
    case.check(*case.epilogue(actual, expected))


@examples(20)
def test_a_pointwise_conv_into_a_depthwise_one(data):
    case = Case(data)
    wide, inputs, taps = case.pick(96, 104), case.pick(1, 1, 8), case.pick(3, 5)
    pad, strides = per_axis(data, 4, 0, taps // 2), [case.pick(1, 2, 4), case.pick(1, 2)]
    x = case.operand((case.pick(1, 2), 5, case.pick(61, 90), 48))
    first, bias = case.operand((wide, 5, 1, 1)), case.operand((wide,))
    h, expected = (
        case.g.conv(x.value, first.value, bias.value),
        F.conv2d(x.array, first.array, bias.array),
    )
    if case.pick(False, True):
        h, expected = case.g.silu(h), F.silu(expected)
    second, groups = case.operand((wide, inputs, taps, taps)), wide // inputs
    actual = case.g.conv(h, second.value, None, strides, "custom", pad, groups=groups)
    expected = F.conv2d(
        F.pad(expected, pad[2:] + pad[:2]), second.array, None, strides, 0, 1, groups
    )
    case.check(*case.epilogue(actual, expected))


@pytest.mark.parametrize("value", [np.nan, np.inf, -3.4e38, 1e30, 1e9, -9999, 300])
@pytest.mark.parametrize(("space", "kernel"), [((22, 21), (3, 3)), ((200,), (7,))])
def test_no_data_stays_within_its_window(space, kernel, value):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (12, 32, *space)), floats(rng, (24, 32, *kernel)) / 17
    for image in range(12):  # At each place in a tile, in one channel or in all.
        x[(image, slice(image % 2 * 31, 32), *(5 + image, 9 + image // 3)[: len(space)])] = value
    convolve = getattr(F, f"conv{len(space)}d")
    expected = convolve(torch.tensor(x).double(), torch.tensor(weight).double(), padding="same")
    touched = convolve(
        torch.tensor(~(abs(x) < 100)).float(), torch.ones(24, 32, *kernel), padding="same"
    )
    actual = run_op("conv", {"x": x}, weight=weight, pad_type="same")
    np.testing.assert_allclose(actual[touched == 0], expected[touched == 0], rtol=0, atol=1e-3)
    assert np.isnan(actual[touched > 0]).all() == np.isnan(value)


@pytest.mark.parametrize("taps", [3, 5, 7])
def test_an_input_near_the_largest_float_overflows_no_output(taps):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (4, 32, 201)), floats(rng, (32, 32, taps)) / 17
    x[range(4), 0, range(20, 24)] = 6.5e37
    expected = F.conv1d(torch.tensor(x).double(), torch.tensor(weight).double(), padding="same")
    actual = run_op("conv", {"x": x}, weight=weight, pad_type="same")
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("value", [-9999, 1e6, 1e30])
@pytest.mark.parametrize("stripes", [1, -1])
def test_a_region_of_no_data_ends_at_its_edge(stripes, value):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (8, 32, 22, 22)), floats(rng, (24, 32, 3, 3)) / 17
    for edge in range(4):  # Its edge runs across whole tiles, at each place in one.
        x[edge, 0, 9 + edge :] = value * stripes ** np.arange(22)
        x[4 + edge] = x[edge].swapaxes(1, 2)
    expected = F.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=1).numpy()
    touched = F.max_pool2d(torch.tensor(abs(x[:, :1])), 3, 1, 1).numpy() > 100
    actual = run_op("conv", {"x": x}, weight=weight, pad_type="same")
    np.testing.assert_allclose(np.where(touched, 0, actual - expected), 0, atol=1e-3)


@pytest.mark.parametrize("value", [1e6, 1e9, 1e30])
@pytest.mark.parametrize(("space", "kernel"), [((22, 21), (3, 3)), ((200,), (7,))])
def test_a_large_channel_does_not_vouch_for_the_others(space, kernel, value):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (1, 32, *space)), floats(rng, (16, 32, *kernel)) / 17
    others = np.arange(16) % 8 != 0
    weight[others, 0] = 0
    x[0, 0] = x[0, 3][(5,) * len(space)] = value
    convolve = getattr(F, f"conv{len(space)}d")
    expected = convolve(torch.tensor(x).double(), torch.tensor(weight).double(), padding="same")
    actual = run_op("conv", {"x": x}, weight=weight, pad_type="same")
    np.testing.assert_allclose(actual[:, others], expected[:, others], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("value", [-9999, 1e6])
@pytest.mark.parametrize("channels", [2, 32])
@pytest.mark.parametrize(("space", "kernel"), [((22, 21), (3, 3)), ((200,), (3,)), ((200,), (7,))])
def test_no_data_that_cancels_across_channels_stays_within_its_window(
    space, kernel, channels, value
):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (12, 32, *space)), floats(rng, (24, 32, *kernel)) / 17
    weight[:, 1:channels:2] = -weight[:, 0:channels:2]
    for image in range(12):
        x[(image, slice(channels), *(5 + image, 9 + image // 3)[: len(space)])] = value
    convolve = getattr(F, f"conv{len(space)}d")
    expected = convolve(torch.tensor(x).double(), torch.tensor(weight).double(), padding="same")
    touched = convolve(
        torch.tensor(x == value).float(), torch.ones(24, 32, *kernel), padding="same"
    )
    actual = run_op("conv", {"x": x}, weight=weight, pad_type="same")
    np.testing.assert_allclose(actual[touched == 0], expected[touched == 0], rtol=0, atol=1e-4)


@examples(30)
def test_conv_of_joined_scales(data):
    case = Case(data)
    parts, arrays = [], []
    for channels, factor in data.draw(st.permutations([(5, 1), (32, 2), (40, 4), (3, 2)])):
        x = case.operand((2, channels, 8 // factor, 12 // factor), ("input", "transposed"))
        mode = case.pick("nearest", "bilinear")
        if factor == 1:
            parts.append(x.value)
        elif mode == "nearest":
            parts.append(case.g.upsample_nearest_neighbor(x.value, factor, factor))
        else:
            parts.append(case.g.upsample_bilinear(x.value, factor, factor, align_corners=False))
        arrays.append(F.interpolate(x.array, scale_factor=factor, mode=mode))
    weight, bias = case.operand((20, 80, 1, 1), ("constant",)), case.operand((20,))
    actual = case.g.conv(case.g.concat(parts, axis=1), weight.value, bias.value)
    case.check(*case.epilogue(actual, F.conv2d(torch.cat(arrays, 1), weight.array, bias.array)))


@examples(80)
def test_conv_transpose(data):
    case = Case(data)
    rank = data.draw(sizes(3))
    groups, inputs, outputs = channels_of(case)
    if groups == 1:
        outputs = case.pick(outputs, 16, 32)
    kernel, strides, dilations = (per_axis(data, rank, 1, high) for high in (4, 3, 4))
    pad = per_axis(data, rank, 0, 1)
    x = case.operand((case.pick(1, 2), groups * inputs, *per_axis(data, rank, 3, 5)))
    weight = case.operand((groups * inputs, outputs, *kernel))
    bias = case.operand((groups * outputs,))
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]

    convolve = getattr(F, f"conv_transpose{rank}d")
    expected = convolve(x.array, weight.array, bias.array, strides, pad, extra, groups, dilations)
    options = {"strides": strides, "dilations": dilations, "groups": groups, "pad_type": "custom"}
    actual = case.g.conv_transpose(
        x.value, weight.value, bias.value, np.repeat(pad, 2), list(expected.shape), **options
    )
    case.check(*case.epilogue(actual, expected))


@examples(100)
def test_pooling(data):
    case = Case(data)
    rank = data.draw(sizes(3))
    kind = case.pick("max", "avg", "l2")
    kernel, strides = per_axis(data, rank, 1, 4), per_axis(data, rank, 1, 3)
    pad = [data.draw(st.integers(0, 0 if kind == "l2" else size // 2)) for size in kernel]
    ceil_mode = kind != "l2" and case.pick(False, True)
    x = case.operand((case.pick(1, 2), case.pick(1, 5, 43), *per_axis(data, rank, 4, 8)))

    options = {}
    if kind == "l2":
        expected = getattr(F, f"lp_pool{rank}d")(
            x.array, 2, *(np.squeeze(a).tolist() for a in (kernel, strides))
        )
    elif kind == "max":
        expected = getattr(F, f"max_pool{rank}d")(x.array, kernel, strides, pad, 1, ceil_mode)
    else:
        options["exclude_padding_from_average"] = exclude = case.pick(False, True)
        pool = getattr(F, f"avg_pool{rank}d")
        expected = pool(x.array, kernel, strides, pad, ceil_mode, not exclude)
    pool = getattr(case.g, f"{kind}_pool")
    actual = pool(x.value, kernel, strides, "custom", np.repeat(pad, 2), ceil_mode, **options)
    case.check(actual, expected)


@pytest.mark.parametrize("channels", [1, 19])
def test_a_pool_of_a_million_pixels_does_not_drift(channels):
    x = np.full((1, channels, 1000, 1000), 0.1, np.float32)
    window = {"kernel_sizes": [1000, 1000], "strides": [1, 1], "pad_type": "valid"}
    np.testing.assert_allclose(run_op("avg_pool", {"x": x}, **window), 0.1, rtol=1e-4)
    np.testing.assert_allclose(run_op("l2_pool", {"x": x}, **window), 100, rtol=1e-4)


@pytest.mark.parametrize("channels", [3, 16, 43])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 3), (3, 2)])
def test_depthwise_rows_with_a_wide_interior(channels, stride, dilation):
    rng = np.random.default_rng(0)
    x, weight = floats(rng, (2, channels, 9, 41)), floats(rng, (channels, 1, 3, 5))
    bias = floats(rng, channels)
    options = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pad": [1, 1, 2, 2]}
    actual = run_op(
        "conv", {"x": x}, weight=weight, bias=bias, groups=channels, pad_type="custom", **options
    )
    expected = F.conv2d(*map(torch.tensor, (x, weight, bias)), stride, (1, 2), dilation, channels)
    assert_near(actual, expected.numpy())
