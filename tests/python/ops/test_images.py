"""Resizing, sampling and box suppression, against PyTorch and ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from torch.nn import functional

import aneext
from one_op import assert_near, assert_same, floats, generators, quick, run_op, some_shape


def interpolate(x, size, mode, **options):
    return functional.interpolate(torch.from_numpy(x), size, mode=mode, **options).numpy()


@quick
@given(generators)
def test_resizing(rng):
    x = floats(rng, some_shape(rng, 4, 4))
    # Powers of two keep PyTorch's fp32 positions off the wrong side of a tie.
    height, width = (2 ** int(power) for power in rng.integers(0, 4, 2))
    size = {"target_size_height": height, "target_size_width": width}
    assert_same(
        run_op("resize_nearest_neighbor", {"x": x}, **size),
        interpolate(x, (height, width), "nearest-exact"),
    )
    for mode, aligned in ("STRICT_ALIGN_CORNERS", True), ("UNALIGN_CORNERS", False):
        expected = interpolate(x, (height, width), "bilinear", align_corners=aligned)
        assert_near(run_op("resize_bilinear", {"x": x}, sampling_mode=mode, **size), expected)


@quick
@given(generators)
def test_upsampling(rng):
    x = floats(rng, some_shape(rng, 4, 4))
    down, across = (float(factor) for factor in rng.choice([1, 1.5, 2, 3], 2))
    size = int(x.shape[2] * down), int(x.shape[3] * across)
    factors = {"scale_factor_height": down, "scale_factor_width": across}
    assert_same(
        run_op("upsample_nearest_neighbor", {"x": x}, **factors), interpolate(x, size, "nearest")
    )
    aligned = bool(rng.integers(2))
    expected = interpolate(x, size, "bilinear", align_corners=aligned)
    assert_near(run_op("upsample_bilinear", {"x": x}, align_corners=aligned, **factors), expected)


def test_resize_in_three_dimensions():
    x = floats(np.random.default_rng(0), (1, 2, 3, 4, 5))
    options = {"shape": [5, 0, 2], "resized_dims": 3, "sampling_mode": "UNALIGN_CORNERS"}
    assert_near(run_op("resize", {"x": x}, **options), interpolate(x, (5, 4, 2), "trilinear"))


def test_a_channels_last_image_is_resized_as_it_lies():
    x = floats(np.random.default_rng(0), (2, 3, 4, 5))
    g = aneext.Graph()
    g.output("y", g.upsample_bilinear(g.transpose(g.input("x", x.shape), [0, 3, 1, 2]), 2, 3))
    expected = interpolate(x.transpose(0, 3, 1, 2), (6, 12), "bilinear", align_corners=True)
    assert_near(aneext.compile(g, device="cpu")(x), expected)


def test_the_nearest_neighbour_copies_any_bits():
    x = np.array([[[-1, 2**31 - 1, 2139095041]]], np.int32)
    options = {"shape": [6], "resized_dims": 1, "interpolation_mode": "NEAREST_NEIGHBOR"}
    assert_same(run_op("resize", {"x": x}, **options), x.repeat(2, -1))


def grid_options(sampling, padding, aligned):
    return {
        "sampling_mode": sampling,
        "padding_mode": padding,
        "padding_value": 0.0,
        "coordinates_mode": "normalized_minus_one_to_one",
        "align_corners": aligned,
    }


@quick
@given(generators)
def test_resample(rng):
    x = floats(rng, some_shape(rng, 4, 4))
    grid = floats(rng, (x.shape[0], 3, 4, 2)) * 2
    aligned, sampling = bool(rng.integers(2)), str(rng.choice(["bilinear", "nearest"]))
    mirror = "reflection" if aligned else "symmetric"
    for ours, theirs in ("constant", "zeros"), ("border", "border"), (mirror, "reflection"):
        expected = functional.grid_sample(
            torch.from_numpy(x), torch.from_numpy(grid), sampling, theirs, aligned
        )
        actual = run_op(
            "resample", {"x": x, "coordinates": grid}, **grid_options(sampling, ours, aligned)
        )
        assert_near(actual, expected.numpy(), 1e-4)


@pytest.mark.parametrize("aligned", [True, False])
def test_affine(aligned):
    rng = np.random.default_rng(0)
    x, matrices = floats(rng, (2, 3, 4, 5)), floats(rng, (2, 6))
    grid = functional.affine_grid(torch.from_numpy(matrices).view(2, 2, 3), [2, 3, 6, 7], aligned)
    expected = functional.grid_sample(torch.from_numpy(x), grid, align_corners=aligned).numpy()
    options = {
        "output_height": 6,
        "output_width": 7,
        **grid_options("bilinear", "constant", aligned),
    }
    assert_near(run_op("affine", {"x": x, "transform_matrix": matrices}, **options), expected)


@pytest.mark.parametrize("sampling", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["constant", "border", "reflection", "symmetric"])
def test_wild_coordinates_stay_inside_the_image(sampling, padding):
    grid = np.array([np.inf, -np.inf, 3e38, -3e38, np.nan, 0], np.float32).reshape(1, 1, 3, 2)
    inputs = {"x": np.ones((1, 1, 3, 3), np.float32), "coordinates": grid}
    inside = padding != "constant"
    assert_same(
        run_op("resample", inputs, **grid_options(sampling, padding, False)),
        [[[[inside, inside, np.nan]]]],
    )


def test_crop_resize_reads_the_image_that_each_box_names():
    x = floats(np.random.default_rng(0), (2, 3, 6, 7))
    inputs = {
        "x": x,
        "boxes": np.array([[1, 2, 4, 6]], np.float32),
        "box_indices": np.array([1], np.int32),
    }
    options = {"target_height": 5, "target_width": 3, "sampling_mode": "ALIGN_CORNERS"}
    expected = interpolate(x[1:, :, 1:5, 2:7], (5, 3), "bilinear", align_corners=True)
    assert_near(run_op("crop_resize", inputs, **options), expected)
    inputs["box_indices"] += 1
    with pytest.raises(aneext.InputError, match=r"index 2.* out of range for a batch of 2"):
        run_op("crop_resize", inputs, **options)


def onnx_survivors(boxes, scores, most, least_score):
    """For each class in turn, best first. `scores` is [classes, boxes]."""
    import onnxruntime

    feeds = {
        "boxes": boxes[None],
        "scores": scores[None],
        "most": np.array([most]),
        "overlap": np.float32([0.3]),
        "least": np.float32([least_score]),
    }
    helper = onnx.helper
    node = helper.make_node("NonMaxSuppression", list(feeds), ["kept"], center_point_box=1)
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph([node], "nms", ports, [helper.make_empty_tensor_value_info("kept")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0][:, 2]


@pytest.mark.parametrize("most", [4, 40])
@pytest.mark.parametrize("per_class", [False, True])
def test_non_maximum_suppression(per_class, most, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    rng = np.random.default_rng(0)
    boxes = rng.uniform(1, 4, (2, 30, 4)).astype(np.float32)
    scores = rng.uniform(0.1, 1, (2, 30, 3)).astype(np.float32)
    options = {"iou_threshold": 0.3, "max_boxes": most, "per_class_suppression": per_class}
    older = run_op(
        "non_maximum_suppression",
        {"boxes": boxes, "scores": scores},
        score_threshold=0.7,
        **options,
    )
    moved = {"boxes": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)}
    newer = run_op("non_maximum_suppression", moved, **options)
    newer = (newer[0].swapaxes(1, 2), newer[1].swapaxes(1, 2), newer[2])
    for results, least in (older, 0.7), (newer, 0.05):
        for image in range(2):
            best = scores[image].max(1)
            by_class = np.where(best == scores[image].T, best, 0) if per_class else best[None]
            kept = sorted(
                onnx_survivors(boxes[image], by_class, most, least), key=lambda box: -best[box]
            )[:most]
            rest = most - len(kept)
            assert_same(results[0][image], np.pad(boxes[image, kept], [(0, rest), (0, 0)]))
            assert_same(results[1][image], np.pad(scores[image, kept], [(0, rest), (0, 0)]))
            assert_same(results[2][image], kept + [-1] * rest)
    assert_same(older[3], (older[2] >= 0).sum(1))
