"""ONNX Runtime's fused transformer ops, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import aneext
from aneext.importers import import_model
from onnx_models import check, normal, one_node, parse, save

I = np.int32  # noqa: E741
ANGLES = {"cos": np.cos(normal(12, 8)), "sin": np.sin(normal(12, 8))}


def compare(folder, node, inputs, outputs="y", **weights):
    for free in False, True:
        check(
            one_node(f"{outputs} = com.microsoft.{node}", inputs, free, **weights),
            folder,
            inputs,
            tolerance=1e-4,
        )


def grouped(batch, count, past, last):
    return {
        "q": normal(batch, count, 64),
        "k": normal(batch, count, 32),
        "v": normal(batch, count, 32, seed=1),
        "pk": normal(batch, 2, past, 16),
        "pv": normal(batch, 2, past, 16, seed=1),
        "last": I(last),
        "total": np.array(past + count, I),
    }


GROUPED = "GroupQueryAttention <num_heads = 4, kv_num_heads = 2{}> ({}, pk, pv, last, total{})"


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ("", ""),
        (", scale = 0.5, softcap = 2.0, local_window_size = 3", ""),
        (", do_rotary = 1", ", cos, sin"),
        (", do_rotary = 1, rotary_interleaved = 1", ", cos, sin"),
        ("", ', "", "", "", bias'),
    ],
)
@pytest.mark.parametrize("sizes", [(2, 5, 0, [4, 4]), (2, 1, 6, [6, 6]), (1, 3, 4, [6])])
def test_group_query_attention(tmp_path, options, more, sizes):
    batch, count, past, _ = sizes
    node, bias = GROUPED.format(options, "q, k, v", more), normal(batch, 1, count, past + count)
    compare(tmp_path, node, grouped(*sizes), "y, keys, values", bias=bias, **ANGLES)


def test_group_query_attention_with_packed_operands_and_ragged_sequences(tmp_path):
    inputs = grouped(2, 1, 6, [6, 3])
    inputs["q"] = np.concatenate([inputs.pop(name) for name in "qkv"], -1)
    node = GROUPED.format(", do_rotary = 1", 'q, "", ""', ", cos, sin")
    model = one_node(f"y, keys, values = com.microsoft.{node}", inputs, **ANGLES)
    del model.graph.output[1:]  # What lies past the end of a sequence is not defined.
    check(model, tmp_path, inputs, tolerance=1e-4)


@pytest.mark.parametrize("last", [-1, 7])
def test_a_place_outside_the_cache_raises(tmp_path, last):
    inputs = grouped(1, 1, 6, [last])
    model = one_node("y = com.microsoft." + GROUPED.format("", "q, k, v", ""), inputs)
    with pytest.raises(aneext.InputError, match="out of range"):
        aneext.compile(save(model, tmp_path), device="cpu").run(inputs)


@pytest.mark.parametrize("places", [np.array([4]), np.array([[0, 5, 2], [11, 1, 1]])])
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("interleaved = 0", (2, 3, 32)),
        ("interleaved = 1", (2, 4, 3, 16)),
        ("num_heads = 2, rotary_embedding_dim = 16", (2, 3, 48)),
    ],
)
def test_rotary_embedding(tmp_path, options, shape, places):
    inputs = {"x": normal(*shape), "places": places}
    compare(tmp_path, f"RotaryEmbedding <{options}> (x, places, cos, sin)", inputs, **ANGLES)


PADDING = [I([3, 1]), I([[1, 1, 1], [0, 1, 0]])]


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize("shape", [(2, 3, 8), (2, 2, 3, 4)])
def test_multi_head_attention(tmp_path, padding, shape):
    inputs = {"q": normal(2, 5, 8), "k": normal(*shape), "v": normal(*shape, seed=1), "p": padding}
    node = "MultiHeadAttention <num_heads = 2> (q, k, v, bias, p, mask)"
    compare(tmp_path, node, inputs, bias=normal(24), mask=normal(1, 2, 5, 3))


def test_multi_head_attention_with_a_cache(tmp_path):
    inputs = {"x": normal(2, 3, 8), "pk": normal(2, 2, 5, 4), "pv": normal(2, 2, 5, 4, seed=1)}
    node = 'MultiHeadAttention <num_heads = 2, unidirectional = 1> (x, x, x, "", "", "", pk, pv)'
    compare(tmp_path, node, inputs, "y, keys, values")


@pytest.mark.parametrize("padding", PADDING)
def test_attention_with_its_projection(tmp_path, padding):
    weights = {"w": normal(8, 24) / 3, "b": normal(24)}
    inputs = {"x": normal(2, 3, 8), "p": padding}
    compare(tmp_path, "Attention <num_heads = 2> (x, w, b, p)", inputs, **weights)
    inputs = {"x": normal(2, 3, 8), "past": normal(2, 2, 2, 5, 4)}
    node = 'Attention <num_heads = 2, unidirectional = 1> (x, w, b, "", past)'
    compare(tmp_path, node, inputs, "y, present", **weights)


def test_embed_layer_normalization(tmp_path):
    inputs = {
        "ids": I([[4, 0, 2], [1, 1, 3]]),
        "kinds": PADDING[1],
        "mask": I([[1, 1, 1], [1, 0, 0]]),
    }
    weights = {"w": normal(5, 8), "p": normal(6, 8), "s": normal(2, 8), "g": normal(8)}
    node = "EmbedLayerNormalization(ids, kinds, w, p, s, g, g, mask)"
    compare(tmp_path, node, inputs, "y, lengths", **weights)


@pytest.mark.parametrize("options", ["transA = 1", "transB = 1, alpha = 0.5", "transBatchB = 1"])
def test_fused_matmul(tmp_path, options):
    compare(
        tmp_path,
        f"FusedMatMul <{options}> (x, w)",
        {"x": normal(3, 3, 3)},
        w=normal(3, 3, 3, seed=1),
    )


@pytest.mark.parametrize("zeros", ["", ", z"])
@pytest.mark.parametrize(("code", "bits"), [("UINT8", 4), ("UINT8", 8), ("INT4", 4), ("UINT4", 4)])
def test_gather_block_quantized(tmp_path, code, bits, zeros):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, code))
    packed = 2 if (code, bits) == ("UINT8", 4) else 1
    rng = np.random.default_rng(0)
    table, z = (rng.integers(0, 256, (5, n // packed)).astype(dtype) for n in (32, 2))
    node = f"GatherBlockQuantized <bits = {bits}, block_size = 16> (table, ids, s{zeros})"
    compare(tmp_path, node, {"ids": np.array([[4, 0, -2]])}, table=table, s=normal(5, 2), z=z)


def test_rotary_embedding_of_a_constant(tmp_path):
    node = "RotaryEmbedding <interleaved = 1> (x, places, cos, sin)"
    compare(tmp_path, node, {}, x=normal(1, 2, 3, 16), places=[[0, 5, 2]], **ANGLES)


@pytest.mark.parametrize("padding", [I([3, 1]), I([[1, 1]])])
def test_a_padding_mask_of_another_form_is_refused(tmp_path, padding):
    inputs = {"x": normal(1, 3, 8), "p": padding}
    node = "y = com.microsoft.Attention <num_heads = 2> (x, w, b, p)"
    with pytest.raises(aneext.CompileError, match="must have size"):
        aneext.compile(save(one_node(node, inputs, w=normal(8, 24), b=normal(24)), tmp_path))


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("RMSNormalization(x, gamma)", "rms_norm"),
        ("SimplifiedLayerNormalization(x, gamma)", "rms_norm"),
        ("LogSoftmax(x)", "log_softmax"),
        ("Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = 1> (x, k, k)", "attention"),
        (
            "Attention <q_num_heads = 2, kv_num_heads = 1, softcap = 2.0> (x, k, k)",
            "masked_softmax",
        ),
        ("com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x)", "attention"),
        ("RotaryEmbedding <num_heads = 2> (x, cos, sin, places)", "rotary_embedding"),
        ("com.microsoft.RotaryEmbedding(x, places, cos, sin)", "rotary_embedding"),
    ],
)
def test_what_onnx_keeps_whole_is_one_composite_op(tmp_path, node, kind, free):
    inputs = {"x": normal(2, 3, 32), "k": normal(2, 3, 16), "places": np.array([[0, 5, 2]] * 2)}
    model = one_node(f"y = {node}", inputs, free, gamma=normal(32), **ANGLES)
    model.opset_import[0].version = 23
    check(model, tmp_path, inputs, tolerance=1e-4)
    body, _, _ = import_model(save(model, tmp_path)).function()
    assert [op.kind for op in body.ops].count(kind) == 1


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_with_a_free_head_size(tmp_path, interleaved):
    inputs = {"x": normal(2, 4, 3, 8), "cos": normal(2, 3, 4), "sin": normal(2, 3, 4, seed=1)}
    model = one_node(f"y = RotaryEmbedding <interleaved = {interleaved}> (x, cos, sin)", inputs)
    model.opset_import[0].version = 23
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[-1].dim_param = f"{port.name}_size"
    check(model, tmp_path, inputs, {name: array[..., ::2].copy() for name, array in inputs.items()})


@pytest.mark.parametrize(("keys", "values"), [((1, 2), (1, 2)), ((2, 2), (2, 1))])
def test_attention_broadcasts_keys_and_values(tmp_path, keys, values):
    q, k, v = normal(2, 2, 3, 4), normal(*keys, 5, 4), normal(*values, 5, 4, seed=1)
    model = one_node("y = Attention(q, k, v)", {"q": q, "k": k, "v": v})
    model.opset_import[0].version = 23
    powers = np.exp(q @ k.swapaxes(-1, -2) / 2)
    got = aneext.compile(save(model, tmp_path), device="cpu")(q, k, v)
    np.testing.assert_allclose(got, powers / powers.sum(-1, keepdims=True) @ v, 1e-5, 1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Exp(w)  y = Mul(x, a)",
        "a, b = Split <num_outputs = 2> (w)  c = Mul(x, a)  y = Add(c, b)",
        "a = Gemm <transB = 1> (w, w)  y = Mul(x, a)",
    ],
)
def test_a_weight_that_only_meets_constants_can_be_fine_tuned(tmp_path, nodes):
    model = parse(f"(float[2] x) => (y) {{ {nodes} }}", w=normal(2, 2))
    assert aneext.train.weight_shapes(save(model, tmp_path)) == {"w": (2, 2)}
