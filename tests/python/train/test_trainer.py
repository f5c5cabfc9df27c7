"""`Trainer` follows PyTorch step for step, and refuses what it cannot do."""

import math

import numpy as np
import pytest
import torch

import aneext
from aneext import train
from regression import batch_of, make_trainer, start

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-3}),
    ("AdamW", {"weight_decay": 0.5}),
]


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
@pytest.mark.parametrize(("clip_norm", "accumulate"), [(None, 1), (0.3, 1), (0.3, 3)])
def test_steps_are_pytorchs(kind, settings, clip_norm, accumulate):
    schedule = train.cosine_schedule(0.05, 8, warmup=2)
    optimizer = getattr(train, kind)(schedule, **settings)
    trainer = make_trainer(optimizer=optimizer, clip_norm=clip_norm, accumulate=accumulate)
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in start().items()}
    theirs = getattr(torch.optim, kind)(leaves.values(), 1.0, **settings)
    for step in range(12):
        batch = batch_of(step, rows=5 + step % 2)
        hidden = torch.tanh(torch.tensor(batch["x"]) @ leaves["first"].T + leaves["bias"])
        loss = torch.nn.functional.mse_loss(hidden @ leaves["second"], torch.tensor(batch["y"]))
        assert trainer.step(**batch) == pytest.approx(loss.item(), rel=1e-4)
        (loss / accumulate).backward()
        if (step + 1) % accumulate == 0:
            torch.nn.utils.clip_grad_norm_(leaves.values(), clip_norm or math.inf)
            theirs.param_groups[0]["lr"] = schedule(step // accumulate)
            theirs.step()
            theirs.zero_grad()
    for name, weight in trainer.parameters.items():
        np.testing.assert_allclose(weight, leaves[name].detach(), atol=1e-5, equal_nan=False)


def test_the_schedule_warms_up_and_falls():
    rates = map(train.cosine_schedule(1.0, 6, warmup=2, end=0.2), [0, 1, 2, 4, 6, 99])
    assert list(rates) == pytest.approx([0.5, 1, 1, 0.6, 0.2, 0.2])


def test_the_engine_follows_the_cpu_through_changing_shapes(engine):
    ours, reference = (
        make_trainer(device=device, optimizer=train.SGD(0.1), accumulate=2)
        for device in (engine, "cpu")
    )
    for step in range(24):
        batch = batch_of(step, rows=4 + step % 10)
        assert ours.step(**batch) == pytest.approx(reference.step(**batch), rel=0.01)
    assert [segment.device for segment in ours.placement] == ["ane"]


def scaled_product(factor, **options):
    """The gradient of its one weight is `factor` times the sum of the input."""
    g = aneext.Graph()
    product = g.input("x", (1, 64)) @ g.parameter("w", np.zeros((64, 1)))
    loss = g.reduce_sum(product * factor[0] * factor[1])
    return train.Trainer(g, loss, optimizer=train.SGD(1.0), **options)


@pytest.mark.parametrize(
    ("factor", "x"), [((2**-13, 2**-13), 64.0), ((16.0, 1.0), 100.0)], ids=["tiny", "huge"]
)
def test_loss_scaling_keeps_a_gradient_that_fp16_would_lose(factor, x, engine):
    trainer = scaled_product(factor, device=engine)
    trainer.step(x=np.full((1, 64), x))
    np.testing.assert_allclose(trainer.parameters["w"], -x * factor[0] * factor[1], rtol=2e-3)
    assert (trainer.loss_scale < 1024) == (factor[0] > 1)


@pytest.mark.parametrize(
    ("loss", "dtype", "rows"),
    [
        (lambda g, x: g.reduce_mean(x), "float16", 600),
        (lambda g, x: g.reduce_max(x), "float32", 70),
    ],
    ids=["mean", "ties"],
)
def test_a_gradient_shared_by_more_elements_than_fp16_counts(loss, dtype, rows, device):
    g = aneext.Graph()
    x = g.input("x", (rows, 2, 1000), dtype) + g.parameter("w", np.zeros((), dtype))
    trainer = train.Trainer(g, loss(g, x), optimizer=train.SGD(1.0), device=device)
    trainer.step(x=np.zeros(x.shape, dtype))
    assert trainer.parameters["w"] == pytest.approx(-1, rel=3e-3)


def test_cross_entropy_of_more_labels_than_fp16_counts(device):
    g = aneext.Graph()
    logits = g.input("x", (701, 101, 2)) + g.parameter("w", np.zeros(2))
    loss = train.cross_entropy(logits, g.input("labels", (701, 101), "int32"))
    trainer = train.Trainer(g, loss, optimizer=train.SGD(1.0), device=device)
    tolerance = 1e-4 if device == "cpu" else 3e-3
    found = trainer.step(x=np.zeros(logits.shape), labels=np.zeros((701, 101), int))
    assert found == pytest.approx(math.log(2), rel=tolerance)
    assert trainer.parameters["w"] == pytest.approx([0.5, -0.5], rel=tolerance)


def test_an_ignored_label_adds_nothing_even_if_a_class_is_masked():
    g = aneext.Graph()
    logits = g.parameter("w", np.ones((2, 3))) + np.array([-np.inf, 0, 0])
    loss = train.cross_entropy(logits, np.array([1, -100]))
    assert train.Trainer(g, loss, device="cpu").step() == pytest.approx(math.log(2))


def test_each_step_starts_from_zeroed_states(device):
    g = aneext.Graph()
    state = g.state("s", (2,), "float32")
    total = g.coreml_update_state(state, g.read_state(state) + g.input("x", (2,)))
    loss = g.reduce_sum(total * g.parameter("w", np.ones(2)))
    trainer = train.Trainer(g, loss, optimizer=train.SGD(0.0), device=device)
    # In fp16 the first batch overflows, and so runs more than once.
    assert [trainer.step(x=[100, 100]) for _ in range(2)] == [200, 200]


def test_the_mean_of_an_empty_batch_is_refused():
    with pytest.raises(aneext.Error, match="its loss is nan"):
        make_trainer().step(**batch_of(0, rows=0))


def test_the_loss_scale_grows_while_gradients_are_small():
    trainer = scaled_product((2**-8, 1.0), emulate="M4")
    trainer.step(x=np.full((1, 64), 1024.0))
    assert trainer.loss_scale == 1024
    for _ in range(50):
        trainer.step(x=np.ones((1, 64)))
    assert trainer.loss_scale == 2048


def test_the_first_step_of_a_large_batch_has_the_right_gradient():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 0.1, (2, 8192, 16))
    g = aneext.Graph()
    error = g.input("x", x.shape) @ g.parameter("w", np.zeros((16, 16))) - g.input("y", y.shape)
    trainer = train.Trainer(g, g.reduce_mean(error * error), optimizer=train.SGD(1), emulate="M4")
    trainer.step(x=x, y=y)
    assert [each.reason.startswith("emulates") for each in trainer.placement] == [True]
    expected = 2 * x.T @ y / y.size
    assert np.linalg.norm(trainer.parameters["w"] - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize("calm_steps", [0, 250], ids=["at once", "with patience"])
def test_the_loss_scale_does_not_grow_into_an_overflow_that_leaves_zeros(calm_steps):
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 0.001, (32, 16)), rng.choice([-4.0, 4.0], (32, 16))
    g = aneext.Graph()
    error = g.input("x", x.shape) @ g.parameter("w", np.zeros((16, 16))) - g.input("y", y.shape)
    optimizer = train.SGD(lambda step: float(step == calm_steps))
    trainer = train.Trainer(g, g.reduce_sum(error * error), optimizer=optimizer, emulate="M4")
    for _ in range(calm_steps + 1):
        trainer.step(x=x, y=y)
    expected = 2 * x.T @ y
    assert np.linalg.norm(trainer.parameters["w"] - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_poisoned_batch_changes_nothing(poison, device):
    trainer = make_trainer(device=device)
    scale, batch = trainer.loss_scale, batch_of(0)
    batch["y"][0, 0] = poison
    with pytest.raises(aneext.Error, match="step 1 changed nothing"):
        trainer.step(**batch)
    assert (trainer.steps, trainer.loss_scale) == (0, scale)
    np.testing.assert_array_equal(trainer.parameters["first"], start()["first"].astype("f4"))
    assert math.isfinite(trainer.step(**batch_of(0)))


def test_the_export_holds_the_trained_weights_and_the_frozen_ones(device, tmp_path):
    with make_trainer(device=device, parameters=["second"], optimizer=train.SGD(0.5)) as trainer:
        batch = batch_of(0)
        before = trainer.predict(**batch)
        trainer.step(**batch)
        after = trainer.predict(x=batch["x"])
    assert np.abs(after - before).max() > 0.1
    hidden = np.tanh(batch["x"] @ start()["first"].T + start()["bias"])
    np.testing.assert_allclose(after, hidden @ trainer.parameters["second"], atol=0.02)

    aneext.compile(trainer.export(), device="cpu").save(tmp_path)
    exported = aneext.compile(tmp_path, device=device)
    np.testing.assert_allclose(exported(batch["x"]), after, atol=5e-3)
    with pytest.raises(aneext.InputError):
        exported.set_parameters(trainer.parameters)
    with pytest.raises(aneext.Error, match="closed"):
        trainer.step(**batch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": 1}, "has the inputs"),
        ({"x": np.ones((4, 7))}, "x"),
        ({"y": np.ones((1, 3))}, "shape"),
        ({"x": [[1], [1, 2]]}, "'x' is no array"),
        ({"x": np.full((6, 8), "a")}, "'x'.*numbers"),
    ],
)
def test_a_wrong_batch_is_refused(change, message):
    with pytest.raises(aneext.InputError, match=message):
        make_trainer().step(**{**batch_of(0), **change})


@pytest.mark.parametrize("shape", [(4, 2), (1, 8), (8, 1), (1, 4)])
def test_mse_refuses_a_target_of_another_shape(shape):
    g = aneext.Graph()
    prediction = g.input("x", (None, None)) * g.parameter("w", np.ones(1))
    trainer = train.Trainer(g, train.mse(prediction, g.input("y", (None, None))), device="cpu")
    assert trainer.step(x=np.ones((2, 4)), y=np.full((2, 4), 3)) == 4
    assert "stack" not in trainer.placement[0].ops
    with pytest.raises(aneext.InputError, match="the target of mse"):
        trainer.step(x=np.ones((2, 4)), y=np.ones(shape))


@pytest.mark.parametrize("loss", [train.mse, train.cross_entropy])
def test_a_loss_of_arrays_is_refused(loss):
    with pytest.raises(aneext.CompileError, match="must be a value of a graph"):
        loss(np.ones((2, 3)), np.ones(2, "int32"))


def test_weights_that_outgrow_fp16_never_pass_for_a_perfect_fit(engine):
    g = aneext.Graph()
    hidden = g.relu(g.linear(g.input("x", (6, 8)), g.parameter("first", start()["first"])))
    logits = hidden @ g.parameter("second", start()["second"])
    loss = train.cross_entropy(logits, np.arange(6) % 3)
    trainer = train.Trainer(g, loss, device=engine, optimizer=train.SGD(1e7))
    trainer.step(x=batch_of(0)["x"])
    for _ in range(2):
        with pytest.raises(aneext.Error, match="fp16 cannot hold"):
            trainer.step(x=batch_of(1)["x"])


def test_a_failing_schedule_changes_nothing():
    rate = [0.1]
    failed, steady = (
        make_trainer(optimizer=train.SGD(lambda _: rate[0]), accumulate=np.int64(2)) for _ in "ab"
    )
    failed.step(**batch_of(0))
    rate[0] = math.nan
    with pytest.raises(aneext.InputError, match="learning rate"):
        failed.step(**batch_of(1))
    rate[0] = 0.1
    for trainer, seed in ((failed, 1), (steady, 0), (steady, 1)):
        trainer.step(**batch_of(seed))
    np.testing.assert_equal(failed.parameters, steady.parameters)


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_label_that_is_no_class_is_refused(label, device):
    g = aneext.Graph()
    loss = train.cross_entropy(g.parameter("w", np.ones((2, 3))), g.input("labels", (2,), "int32"))
    with pytest.raises(aneext.InputError, match="labels"):
        train.Trainer(g, loss, device=device).step(labels=[0, label])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: make_trainer(parameters=["x"]),
        lambda: make_trainer(parameters=["missing"]),
        lambda: make_trainer(optimizer="adam"),
        lambda: make_trainer(accumulate=0),
        lambda: make_trainer(clip_norm=-1),
        lambda: make_trainer(clip_norm=0),
        lambda: make_trainer(device="gpu"),
        lambda: make_trainer(emulate="A9"),
        lambda: make_trainer(threads=0),
        lambda: train.SGD(nesterov=True),
        lambda: train.Adam(eps=1e-50),
        lambda: train.Adam(betas=0.9),
        lambda: train.cosine_schedule(-1, 10),
        lambda: train.Adam(lr=math.nan),
        lambda: train.Adam(betas=(0.9, 1.0)),
        lambda: train.grad(aneext.Graph().parameter("w", np.ones(2))),
    ],
)
def test_a_wrong_option_is_refused(mistake):
    with pytest.raises(aneext.InputError):
        mistake()
