"""The table covers MIL, checks what kernels rely on, and is what the manual lists."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import aneext
from aneext import _core

ROOT = Path(__file__).resolve().parents[3]


def test_every_op_has_a_cpu_kernel():
    assert [kind for kind in _core.op_table() if not _core.has_cpu_kernel(kind)] == []
    assert not _core.has_cpu_kernel("no_such_op")


def test_the_table_has_the_ops_and_parameters_of_coremltools():
    from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

    theirs = {
        kind: {
            name
            for version in versions.values()
            for name in version.input_spec.input_types
            if not name.startswith("_")
        }
        for kind, versions in SSAOpRegistry.core_ops.items()
        if kind not in ("const", "_const_symbolic", "classify", "conv_quantized")
    }
    ours = {kind: {name for name, *_ in row} for kind, row in _core.op_table().items()}
    del ours["write_state"], ours["coreml_update_state"]  # Outside its core dialect.
    assert ours == theirs


def test_the_manual_is_current():
    command = [sys.executable, ROOT / "scripts" / "op_docs.py", "--check"]
    assert subprocess.run(command, check=False).returncode == 0, "run scripts/op_docs.py"


def ones(*shape):
    return np.ones(shape, np.float32)


FREE = [
    (lambda g, x: g.conv(x, ones(5, 4, 3, 3)), (None, 5, 4, None)),
    (lambda g, x: g.conv_transpose(x, ones(4, 5, 3, 3), strides=[2, 2]), (None, 5, 13, None)),
    (lambda g, x: g.max_pool(x, [2, 2], [2, 2]), (None, 4, 3, None)),
    (lambda g, x: g.reshape(x, [0, 24, -1]), (4, 24, None)),
    (lambda g, x: g.reshape(x, g.shape(x)), (None,) * 4),
    (lambda g, x: g.flatten2d(x, 3), (None, None)),
    (lambda g, x: g.concat([x, x], 2), (None, 4, 12, None)),
    (lambda g, x: g.concat([x, ones(2, 4, 6, 3)], 0), (None, 4, 6, 3)),
    (lambda g, x: g.add(x, ones(7)), (None, 4, 6, 7)),
    (lambda g, x: g.matmul(x, ones(9, 2)), (None, 4, 6, 2)),
    (lambda g, x: g.reduce_sum(x, [0, -1]), (4, 6)),
    (lambda g, x: g.slice_by_size(x, [0, 1, 0, 0], [1, -1, 2, -1]), (1, 3, 2, None)),
    (lambda g, x: g.pad(x, [1, 1, 2, 2]), (None, 4, 8, None)),
    (lambda g, x: g.topk(x, 3)[1], (None, 4, 6, 3)),
    (lambda g, x: g.space_to_depth(x, 2), (None, 16, 3, None)),
    (lambda g, x: g.upsample_bilinear(x, 2, 2), (None, 4, 12, None)),
]


@pytest.mark.parametrize(("build", "shape"), FREE)
def test_free_dimensions_spread_no_further_than_they_must(build, shape):
    g = aneext.Graph()
    assert build(g, g.input("x", (None, 4, 6, None))).shape == shape


ILL_TYPED = [
    (lambda g, x: g.add(x, ones(5)), "do not broadcast"),
    (lambda g, x: g.add(x, g.cast(x, "fp16")), "cast one of them"),
    (lambda g, x: g.sqrt(g.cast(x, "int32")), "must be of a float type"),
    (lambda g, x: g.cast(x, "int4"), "must be fp16, fp32, bool or an integer"),
    (lambda g, x: g.gelu(x, "FAST"), "must be one of"),
    (lambda g, x: g.leaky_relu(x, ones(2)), "must be a single value"),
    (lambda g, x: g.clip(g.cast(x, "int32"), 0.5, 2), "0.5, which does not fit int32"),
    (lambda g, x: g.threshold(g.cast(x, "int8"), np.int32(300)), "300, which does not fit int8"),
    (lambda g, x: g.pad(x > 0, [1, 1], constant_val=7), "7, which does not fit bool"),
    (lambda g, x: g.conv(x, ones(5, 4, 3, 3), pad=[1] * 4), "only with pad_type"),
    (lambda g, x: g.max_pool(x, [2, 2], pad=[1] * 4), "only with pad_type"),
    (lambda g, x: g.prelu(x, ones(3)), r"must have shape \(4,?\)"),
    (lambda g, x: g.softmax(x, 4), "axis 4 is out of range"),
    (lambda g, x: g.reduce_sum(x, [1, -3]), "named twice"),
    (lambda g, x: g.layer_norm(x, [-1], ones(6)), "must have shape"),
    (lambda g, x: g.topk(x, 9), "only 8 elements"),
    (lambda g, x: g.conv(x, ones(5, 3, 1, 1)), "input channels"),
    (lambda g, x: g.conv(x, ones(5, 2, 1, 1), groups=2), "no multiple of 2"),
    (lambda g, x: g.conv(x, ones(5, 4, 7, 1)), "does not fit"),
    (lambda g, x: g.conv(x, ones(5, 4, 1, 1), strides=[0, 1]), "at least 1"),
    (lambda g, x: g.conv(x, ones(5, 4, 1, 1), ones(4)), "bias"),
    (lambda g, x: g.conv_transpose(x, ones(4, 1, 1, 1), output_shape=[2, 3, 6, 8]), "output_shape"),
    (lambda g, x: g.max_pool(x, [2]), "must have 2 value"),
    (lambda g, x: g.matmul(x, ones(7, 2)), "inner dimensions"),
    (lambda g, x: g.einsum([x, x], "ab,bc->ac"), "only the equations"),
    (lambda g, x: g.scaled_dot_product_attention(x, x, x, ones(3, 1, 1, 6, 6)), "mask"),
    (lambda g, x: g.rnn(ones(2, 1, 3), ones(1, 4), ones(4, 2), ones(4, 4)), "weight_ih"),
    (lambda g, x: g.reshape(x, [5, -1]), "cannot take the shape"),
    (lambda g, x: g.reshape(x, [-1, -1]), "more than one -1"),
    (lambda g, x: g.transpose(x, [0, 1, 2]), "all 4 axes"),
    (lambda g, x: g.expand_dims(x, list(range(9))), "passes the limit of 12"),
    (lambda g, x: g.concat([x, ones(2, 4, 5, 8)], 0), "do not match"),
    (lambda g, x: g.split(x, split_sizes=[1, 2], axis=1), "sum of"),
    (lambda g, x: g.tile(x, [2**30] * 4), "passes the limit"),
    (lambda g, x: g.pad(x, [8, 0], "reflect"), "too short to reflect"),
    (lambda g, x: g.pad(x, [-1, 0]), "at least 0"),
    (lambda g, x: g.slice_by_size(x, [0, 0, 0, 4], [1, 1, 1, 5]), "does not fit"),
    (lambda g, x: g.slice_by_index(x, [0] * 4, [1] * 4, [1, 0, 1, 1]), "stride of axis 1"),
    (lambda g, x: g.slice_update(x, ones(2, 1, 1, 1), [0] * 4, [1] * 4), "update"),
    (lambda g, x: g.gather(x, [[0]], axis=1, batch_dims=1), "batch_dims"),
    (lambda g, x: g.gather_nd(x, [[0] * 5]), "at most 4"),
    (lambda g, x: g.scatter(x, [0], x), "updates"),
    (lambda g, x: g.depth_to_space(x, 3), "no multiple of 9"),
    (lambda g, x: g.crop(x, [4, 3], [0, 0]), "cannot crop"),
    (lambda g, x: g.upsample_bilinear(x, 0.1), "cannot scale"),
    (lambda g, x: g.range_1d(9, 0, 0), "too long"),
    (lambda g, x: g.quantize(x, scale=ones(3), axis=1, output_dtype="int8"), "scale"),
    (lambda g, x: g.constexpr_blockwise_shift_scale(ones(4, 6), ones(1, 4)), "do not divide"),
    (lambda g, x: g.constexpr_lut_to_dense(np.zeros(4, np.uint8), ones(1, 16, 1)), "do not suit"),
    (lambda g, x: g.write_state(g.state("s", (3,), "float32"), x), "must have shape"),
    (lambda g, x: g.cond(True, lambda: x, lambda: g.shape(x)), "branches differ"),
    (lambda g, x: g.while_loop(lambda v: v, lambda v: v, [x]), "single bool"),
]


@pytest.mark.parametrize(("build", "message"), ILL_TYPED, ids=[case[1] for case in ILL_TYPED])
def test_an_ill_typed_op_is_refused(build, message):
    g = aneext.Graph()
    x = g.input("x", (2, 4, 6, 8))
    with pytest.raises(aneext.CompileError, match=message):
        build(g, x)
