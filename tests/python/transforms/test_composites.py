"""Composite ops give PyTorch's answers on every device, and are plain MIL once stored."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import aneext
from cpu_programs import working_ops
from engine_checks import devices, model, normal

T = torch.tensor
Q, K, V = normal(2, 4, 5, 8), normal(2, 2, 7, 8, seed=1), normal(2, 2, 7, 6, seed=2)
SEEN = np.tri(5, 7, 1, dtype=bool)
BLIND = np.tri(5, 7, -2, dtype=bool)  # The first two queries see nothing.
GAMMA, ANGLES = normal(4, 8), normal(5, 8, seed=3)


def additive(seen):
    return np.where(seen, normal(5, 7), -np.inf).astype(np.float32)


def attend(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def rotate(x, angles, interleaved=False):
    """As a product of complex numbers."""
    turned, rest = x[..., : 2 * angles.shape[-1]], x[..., 2 * angles.shape[-1] :]
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    z = torch.complex(a, b) * torch.exp(1j * T(angles))
    return torch.cat(
        [torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2), rest], -1
    )


def rotary(angles, interleaved=False, repeat=False):
    table = angles
    if repeat:
        table = angles.repeat(2, -1) if interleaved else np.tile(angles, 2)
    return (
        lambda g, x: g.rotary_embedding(x, np.cos(table), np.sin(table), interleaved),
        lambda x: rotate(x, angles, interleaved),
        [Q],
    )


def rms_over_heads(x):
    return F.rms_norm(x.transpose(1, 2), (4, 8), T(GAMMA), 0.5).transpose(1, 2)


CASES = {
    "rms_norm": (lambda g, x: g.rms_norm(x), lambda x: F.rms_norm(x, (8,), eps=1e-5), [Q * 2048]),
    "rms_norm apart": (lambda g, x: g.rms_norm(x, [1, 3], GAMMA, 0.5), rms_over_heads, [Q]),
    "log_softmax": (lambda g, x: g.log_softmax(x), lambda x: x.log_softmax(-1), [Q * 64]),
    "log_softmax of columns": (lambda g, x: g.log_softmax(x, 1), lambda x: x.log_softmax(1), [Q]),
    "bool mask": (
        lambda g, x, seen: g.masked_softmax(x, seen),
        lambda x, seen: x.masked_fill(~seen, -np.inf).softmax(-1),
        [normal(3, 5, 7) + np.where(SEEN, 0, 32768).astype(np.float32), SEEN],
    ),
    "float mask": (
        lambda g, x, mask: g.masked_softmax(x, mask, axis=1),
        lambda x, mask: (x + mask).softmax(1),
        [normal(3, 7, 5), np.where(SEEN, 0, -1e9).astype(np.float32).T.copy()],
    ),
    "attention": (lambda g, *qkv: g.attention(*qkv), attend, [Q, K, V]),
    "one head of keys": (lambda g, *qkv: g.attention(*qkv), attend, [Q, K[:, :1], V[:, :1]]),
    "attention of rank 3": (lambda g, *qkv: g.attention(*qkv), attend, [Q[:, 0], K[:, 0], V[:, 0]]),
    **{
        f"scale {scale}": (
            lambda g, *qkv, scale=scale: g.attention(*qkv, scale=scale),
            lambda *qkv, scale=scale: attend(*qkv, scale=scale),
            [Q, K, V],
        )
        for scale in (0.1, -0.3, 0.0)
    },
    **{
        f"attention with a {name} mask": (
            lambda g, *all: g.attention(*all),
            attend,
            [Q, K, V, mask],
        )
        for name, mask in {"bool": SEEN, "float": additive(SEEN)}.items()
    },
    **{
        f"blind rows, fed as {name}": (
            lambda g, *all: g.attention(*all, zero_masked_rows=True),
            attend,
            [Q, K, V, mask],
        )
        for name, mask in {"bool": BLIND, "float": additive(BLIND)}.items()
    },
    **{
        f"blind rows, constant {name}": (
            lambda g, *qkv, mask=mask: g.attention(*qkv, mask, zero_masked_rows=True),
            lambda *qkv, mask=mask: attend(*qkv, T(mask)),
            [Q, K, V],
        )
        for name, mask in {"bool": BLIND, "float": additive(BLIND)}.items()
    },
    "rotary": rotary(ANGLES[:, :4]),
    "rotary, interleaved": rotary(ANGLES[:, :4], True),
    "rotary, partial": rotary(ANGLES[:, :3]),
    "rotary, partial and interleaved": rotary(ANGLES[:, :2], True),
    "rotary, full tables": rotary(ANGLES[:, :4], repeat=True),
    "rotary, full and interleaved": rotary(ANGLES[:, :4], True, repeat=True),
}


@pytest.fixture(params=CASES)
def case(request):
    build, reference, arrays = CASES[request.param]
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    return build, inputs, reference(*map(T, arrays)).numpy()


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max())


def test_on_the_cpu(case):
    build, inputs, expected = case
    assert_near(aneext.compile(model(build, **inputs), device="cpu")(**inputs), expected, 2e-6)


@pytest.mark.parametrize("chip", ["M1", "M4"])
def test_under_emulation(case, chip):
    build, inputs, expected = case
    g = model(build, **inputs)
    report = aneext.check(g, chip)
    assert devices(report) == ["ane"], report
    assert_near(aneext.compile(g, emulate=chip, guard=False)(**inputs), expected, 5e-3)


def test_on_the_engine(case, engine):
    build, inputs, expected = case
    assert_near(aneext.compile(model(build, **inputs), device=engine)(**inputs), expected, 5e-3)


def test_folded(case):
    build, inputs, expected = case
    g = aneext.Graph()
    g.output("y", build(g, *map(g.constant, inputs.values())) * g.input("one", ()))
    assert_near(aneext.compile(g, device="cpu")(np.float32(1)), expected, 2e-6)


def test_stored_with_free_dimensions(case):
    build, inputs, expected = case
    g = aneext.Graph()
    values = []
    for name, array in inputs.items():
        free = (0, 1, 2) if array.ndim == 4 else ()
        shape = [None if axis in free else size for axis, size in enumerate(array.shape)]
        values.append(g.input(name, shape, array.dtype))
    g.output("y", build(g, *values))
    program = aneext.compile(g, device="cpu")
    for stored in (pickle.loads(pickle.dumps(program)), aneext.compile(str(g), device="cpu")):
        assert_near(stored(**inputs), expected, 2e-6)


@pytest.mark.parametrize("name", ["rms_norm", "rms_norm apart", "log_softmax", "attention"])
def test_text_of_a_composite_op_is_raised_again(name):
    build, _, arrays = CASES[name]
    g = model(build, **{f"x{i}": array for i, array in enumerate(arrays)})
    written, parsed = (aneext.compile(source, device="cpu") for source in (g, str(g)))
    assert len(working_ops(written, *arrays)) <= 3
    assert working_ops(parsed, *arrays) == working_ops(written, *arrays)


def test_mil_text_has_no_composite_ops():
    text = str(model(lambda g, x: g.softmax(x), x=Q)).replace("softmax(", "log_softmax(")
    with pytest.raises(aneext.ParseError, match='"log_softmax" is not a supported op'):
        aneext.compile(text, device="cpu")


def test_log_softmax_beside_a_huge_logit():
    x = np.float32([[1e9, 1e9], [0, -np.inf]])
    y = aneext.compile(model(lambda g, x: g.log_softmax(x), x=x), device="cpu")(x)
    np.testing.assert_allclose(y, T(x).log_softmax(-1), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "gap", "tolerance"),
    [({"device": "cpu"}, 30, 1e-5), ({"emulate": "M4", "guard": False}, 8, 2e-3)],
)
def test_log_softmax_keeps_a_small_loss(options, gap, tolerance):
    x = np.float32([[0, gap, -1], [2, 2, 2]])
    y = aneext.compile(model(lambda g, x: g.log_softmax(x), x=x), **options)(x)
    assert y[0, 1] == pytest.approx(-np.log1p(np.exp(-gap) + np.exp(-gap - 1)), tolerance, 0)
    assert y[1] == pytest.approx(-np.log(3), tolerance)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.rms_norm(x, gamma=GAMMA), "gamma"),
        (lambda g, x: g.rms_norm(x, epsilon=g.input("e", ())), "epsilon"),
        (lambda g, x: g.log_softmax(x, 4), "axis 4 is out of range"),
        (lambda g, x: g.masked_softmax(x, SEEN), "broadcast"),
        (lambda g, x: g.masked_softmax(x, g.cast(x, "int32")), "must be bool or of a float type"),
        (lambda g, x: g.attention(x, x[:, :3], x[:, :3]), "query heads"),
        (lambda g, x: g.attention(x, x, x, scale=g.input("s", ())), "scale"),
        (lambda g, x: g.attention(*[g.input("f", (1, 2, None))] * 3), "free depth"),
        (lambda g, x: g.rotary_embedding(x, ANGLES[:, :5], ANGLES[:, :5]), "at most 4, or 8"),
        (lambda g, x: g.rotary_embedding(x, ANGLES[:3], ANGLES[:3]), "broadcast"),
        (lambda g, x: g.rotary_embedding(x, ANGLES, ANGLES[:, :4]), "sin"),
    ],
)
def test_an_ill_typed_composite_op_is_refused(build, message):
    with pytest.raises(aneext.CompileError, match=message):
        model(build, x=Q)


@pytest.mark.parametrize("mask", [BLIND, additive(BLIND)])
@pytest.mark.parametrize("form", ["fed", "constant", "after a product", "added to a product"])
def test_blind_rows_of_a_softmax_under_emulation(form, mask):
    def build(g, x, fed):
        if form == "added to a product":
            x = x @ np.eye(7, dtype=np.float32)
            x = g.select(fed, x, -np.inf) if mask.dtype == bool else x + fed
            return g.masked_softmax(x, zero_masked_rows=True)
        x = x @ np.eye(7, dtype=np.float32) if form == "after a product" else x
        return g.masked_softmax(x, mask if form == "constant" else fed, zero_masked_rows=True)

    x = normal(5, 7, seed=5)
    g = model(build, x=x, fed=mask)
    # With no product before it, the softmax and its test for NaN run on the CPU.
    assert devices(aneext.check(g)) == (["ane"] if "product" in form else ["cpu", "ane"])
    masked = np.where(mask, x, -np.inf) if mask.dtype == bool else x + mask
    assert_near(
        aneext.compile(g, emulate="M4", guard=False)(x, mask),
        T(masked).softmax(-1).nan_to_num().numpy(),
        3e-3,
    )


def test_a_guard_that_the_engine_cannot_keep_is_reported():
    def build(g, x, low):
        return g.masked_softmax(g.minimum(x @ x, low), zero_masked_rows=True)

    finding = aneext.check(model(build, x=normal(4, 4), low=normal(4, 4))).findings[-1]
    assert (finding.verdict, finding.rule) == ("uncertain", "R31")


@pytest.mark.parametrize("causal", [False, True])
def test_a_guarded_mask_of_flags_stays_on_the_engine(causal):
    def mask_of(keep):
        return (1.0 - keep) * -1e9 + additive(BLIND) if causal else (1.0 - keep) * -1e9

    inputs = {"q": Q, "k": K, "v": V, "keep": np.float32([[1, 1, 0, 1, 1, 1, 0]])}
    g = model(
        lambda g, q, k, v, keep: g.attention(q, k, v, mask_of(keep), zero_masked_rows=True),
        **inputs,
    )
    assert devices(aneext.check(g)) == ["ane"]
    expected = attend(T(Q), T(K), T(V), T(mask_of(inputs["keep"]))).numpy()
    assert_near(aneext.compile(g, emulate="M4", guard=False)(**inputs), expected, 5e-3)


def test_stored_attention_takes_an_empty_cache():
    g = aneext.Graph()
    q, old, new = (g.input(n, (None, h, None, 8)) for n, h in [("q", 4), ("old", 2), ("new", 2)])
    g.output("y", g.attention(q, old, old)[:, :, :0])
    g.output("z", g.attention(q, (all := g.concat([old, new], 2)), all))
    y, z = aneext.compile(str(g), device="cpu")(Q, K[:, :, :0], K)
    assert y.size == 0
    assert_near(z, attend(T(Q), T(K), T(K)).numpy(), 2e-6)
