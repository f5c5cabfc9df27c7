"""A cache that an exported model writes at a run-time position does not split it."""

import warnings

import numpy as np
import pytest
import torch

import aneext
import onnx_models

LENGTH = 9


def index_copy(cache, places, new):
    return cache.index_copy(2, places[0], new)


def assign_slices(cache, places, new):
    cache = cache.clone()
    cache[:, :, places[0]] = new
    return cache


def assign_by_batch(cache, places, new):
    cache = cache.clone()
    cache[torch.arange(2)[:, None, None], torch.arange(3)[:, None], places[:, None]] = new
    return cache


def scatter_by_batch(cache, places, new):
    return cache.scatter(2, places[:, None, :, None].expand_as(new), new)


class Layers(torch.nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.weights = torch.tensor(onnx_models.normal(2, 4, 4))

    def forward(self, x, places, *caches):
        written = []
        for cache, weight in zip(caches, self.weights, strict=True):
            written.append(self.write(cache, places, x @ weight))
            x = written[-1].mean(2, keepdim=True) + x
        return x, *written


def check_runs(path, feeds, reference):
    """Follows `reference` through the feeds, with the caches carried."""
    for options, tolerance in (({"device": "cpu"}, 1e-5), ({"emulate": "M4"}, 0.02)):
        program = aneext.compile(path, guard=False, **options)
        request = program.request(carry={"new_a": "a", "new_b": "b"})
        caches = [onnx_models.normal(2, 3, LENGTH, 4, seed=seed) for seed in (1, 2)]
        request.states["a"][...], request.states["b"][...] = caches
        for feed in feeds:
            for name, array in feed.items():
                request.inputs[name][...] = array
            request.run()
            y, *caches = reference(*feed.values(), *caches)
            got = [request.outputs["y"], *request.states.values()]
            for found, expected in zip(got, [y, *caches], strict=True):
                np.testing.assert_allclose(found, expected, atol=tolerance)
    assert len(program.placement) == 2
    assert "the engine takes" in program.placement[1].reason
    # The engine gives the new rows, and no whole cache.
    assert aneext.check(path).mil.count(f"[2, 3, {LENGTH}, 4]> out") == 0


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("write", [index_copy, assign_slices, assign_by_batch, scatter_by_batch])
def test_the_spellings_of_pytorch(write, tokens, tmp_path):
    rng, module = np.random.default_rng(0), Layers(write)
    feeds = [
        {
            "x": onnx_models.normal(2, 3, tokens, 4, seed=seed),
            "places": np.stack([rng.permutation(LENGTH)[:tokens] for _ in range(2)]),
        }
        for seed in range(3)
    ]
    example = [*map(torch.tensor, feeds[0].values()), *torch.zeros(2, 2, 3, LENGTH, 4)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(example),
            tmp_path / "model.onnx",
            input_names=["x", "places", "a", "b"],
            output_names=["y", "new_a", "new_b"],
            dynamo=False,
        )

    def reference(*arrays):
        return [tensor.numpy() for tensor in module(*map(torch.tensor, arrays))]

    check_runs(tmp_path / "model.onnx", feeds, reference)


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize(("mode", "starts"), [("linear", [6, 2]), ("circular", [8, 3001])])
def test_tensor_scatter(mode, starts, tokens, tmp_path):
    cache, new = f"float[2, 3, {LENGTH}, 4]", f"float[2, 3, {tokens}, 4]"
    model = onnx_models.parse(
        f"""({new} x, int64[2] starts, {cache} a, {cache} b)
            => ({new} y, {cache} new_a, {cache} new_b) {{
            k = MatMul(x, w)
            new_a = TensorScatter<mode = "{mode}">(a, k, starts)
            mean_a = ReduceMean(new_a, axes)
            h = Add(mean_a, x)
            v = MatMul(h, w)
            new_b = TensorScatter<mode = "{mode}">(b, v, starts)
            mean_b = ReduceMean(new_b, axes)
            y = Add(mean_b, h)
        }}""",
        opset=24,
        w=onnx_models.normal(4, 4),
        axes=[2],
    )
    feeds = [
        {"x": onnx_models.normal(2, 3, tokens, 4, seed=back), "starts": np.subtract(starts, back)}
        for back in range(3)
    ]

    def reference(*arrays):
        return onnx_models.onnx_runtime(
            model, dict(zip(["x", "starts", "a", "b"], arrays, strict=True))
        )

    check_runs(onnx_models.save(model, tmp_path), feeds, reference)


@pytest.mark.parametrize(("kind", "dynamo"), [("gpt2", True), ("whisper", False)])
def test_a_decoder_with_a_static_cache_gives_the_tokens_of_pytorch(kind, dynamo, tmp_path):
    import transformers

    import cached_decoders

    torch.manual_seed(0)
    ids = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    if kind == "gpt2":
        config = transformers.GPT2Config(
            n_layer=2, n_head=2, n_embd=16, initializer_range=0.5, **ids
        )
        model, audio = transformers.GPT2LMHeadModel(config).eval(), None
    else:
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{half}_{key}": sizes[key] for half in ("encoder", "decoder") for key in sizes}
        config = transformers.WhisperConfig(
            d_model=16, init_std=0.5, tie_word_embeddings=False, **sizes, **ids
        )
        model = transformers.WhisperForConditionalGeneration(config).eval()
        audio = torch.randn(1, 10, 16) / 8
    path = cached_decoders.export(
        model, tmp_path / "model.onnx", length=12, audio=audio, dynamo=dynamo
    )
    program = aneext.compile(path, emulate="M4", guard=False)
    assert cached_decoders.engine_segments(program) == 1
    request = cached_decoders.carrying_request(program)
    if audio is not None:
        request.inputs["audio"][...] = audio.numpy()
    expected = cached_decoders.pytorch_tokens(model, [3, 7, 11], 9, audio)
    assert len(set(expected)) > 2
    assert cached_decoders.greedy_tokens(request, [3, 7, 11], 9) == expected
