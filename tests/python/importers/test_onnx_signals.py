"""Fourier transforms, boxes and sequences, in the forms that exporters write."""

import numpy as np
import pytest

import aneext
from onnx_models import check, normal, one_node, parse, save


@pytest.mark.parametrize("length", [5, 6, 9])
@pytest.mark.parametrize(
    ("options", "parts", "transform"),
    [
        ("inverse = 0", 2, np.fft.fft),
        ("inverse = 1", 2, np.fft.ifft),
        ("onesided = 1", 1, np.fft.rfft),
        ("inverse = 1, onesided = 1", 2, np.fft.irfft),
    ],
)
def test_dft(tmp_path, options, parts, transform, length):
    x = normal(2, 6, 3, parts)
    model = one_node(f"y = DFT <{options}> (x, n, axis)", {"x": x}, True, n=length, axis=1)
    y = aneext.compile(save(model, tmp_path), device="cpu", shapes={"x": x.shape})(x)
    expected = transform(x[..., 0] if parts == 1 else x @ [1, 1j], length, 1)
    np.testing.assert_allclose(y @ [1, 1j][: y.shape[-1]], expected, atol=1e-5)


def test_stft_of_any_length(tmp_path):
    model = parse("(float[2, n, 1] x) => (y) { y = STFT(x, step, w) }", step=3, w=normal(8))
    check(model, tmp_path, {"x": normal(2, 8, 1)}, {"x": normal(2, 31, 1)})


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "least"), [(3, 0.0), (2**63 - 1, 0.5), (3, 9.0)])
def test_non_max_suppression(tmp_path, centred, most, least):
    inputs = {"boxes": abs(normal(2, 40, 4)), "scores": normal(2, 3, 40)}
    node = f"y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores, n, iou, least)"
    limits = {"n": [most], "iou": np.float32([0.2]), "least": np.float32([least])}
    check(one_node(node, inputs, True, **limits), tmp_path, inputs)


@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("split", ["> (x)", ", keepdims = 0> (x)", "> (x, two)", "> (x, sizes)"])
def test_the_pieces_of_a_split(tmp_path, split, position):
    body = f"s = SplitToSequence <axis = 1{split}\ny = SequenceAt(s, at)"
    model = parse(f"(float[2, n] x) => (y) {{ {body} }}", two=2, sizes=[1, 4], at=position)
    check(model, tmp_path, {"x": normal(2, 5)})


def test_a_sequence_cannot_be_an_output(tmp_path):
    model = parse("(float[2] x) => (seq(float) y) { y = SplitToSequence(x) }")
    with pytest.raises(aneext.CompileError, match="sequence_type is not supported"):
        aneext.compile(save(model, tmp_path))


@pytest.mark.parametrize(("count", "most"), [(0, 2), (3, 0), (3, -1)])
def test_non_max_suppression_that_keeps_nothing(tmp_path, count, most):
    inputs = {"boxes": normal(1, count, 4), "scores": normal(1, 2, count), "n": np.array([most])}
    check(one_node("y = NonMaxSuppression(boxes, scores, n)", inputs, True), tmp_path, inputs)


def test_a_product_with_a_transformed_constant(tmp_path):
    model = parse("(float[3, 2] x) => (y) { d = DFT(w)\ny = MatMul(x, d) }", w=normal(2, 2))
    check(model, tmp_path, {"x": normal(3, 2)})
