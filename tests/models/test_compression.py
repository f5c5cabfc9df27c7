"""Real models with smaller weights. With `-s`, this prints the figures of docs/compression.md."""

import functools

import numpy as np
import pytest
import zoo
from huggingface_hub import hf_hub_download

import aneext
from engine_checks import engine_ops
from plain_quantizers import q4_0
from unproven_forms import assert_proven

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MATRICES = 36
STREAMED = {"int8": "constexpr_affine_dequantize", "palette4": "constexpr_lut_to_dense"}
each_way = pytest.mark.parametrize("sampled", [False, True], ids=["no samples", "samples"])


@functools.cache
def passages():
    """Four samples, and the others to test on."""
    feeds = zoo.varied_inputs("minilm")
    return feeds[:4], feeds[4:]


def pooled(states, feed):
    total = (np.asarray(states, np.float64)[0] * feed["attention_mask"].T).sum(0)
    return total / np.linalg.norm(total)


def embeddings(run, count=None):
    return np.array([pooled(run(feed), feed) for feed in passages()[1][:count]])


def embeddings_on_cpu(source, count=None):
    with aneext.compile(source, device="cpu") as program:
        return embeddings(lambda feed: program(**feed), count)


def embeddings_of_onnx_runtime(path, count=None, **more):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return embeddings(lambda feed: session.run(None, feed | more)[0], count)


@functools.cache
def in_fp32():
    return embeddings_of_onnx_runtime(zoo.onnx("minilm"))


def cosines(found, expected):
    return (found * expected[: len(found)]).sum(1)


@functools.cache
def compressed(file, method, sampled):
    return aneext.compress(file("minilm"), method, passages()[0] if sampled else None)


def size_of(source, folder):
    with aneext.compile(source, device="cpu") as program:
        program.save(folder)
    return (folder / "weights/weight.bin").stat().st_size


def emulated(source, chip, count, more=None, **options):
    """Embeddings in which the CPU has done no product."""
    with aneext.compile(source, emulate=chip, **options) as program:
        found = embeddings(lambda feed: program(**feed, **(more or {})), count)
        assert program.stats.cpu_runs == 0
        assert sum(part.reason.startswith("emulates the") for part in program.placement) == 1
    assert aneext.check(source, chip, **options).engine_share == 1
    return found


@each_way
@pytest.mark.parametrize("method", ["float16", "int8"])
def test_minilm_keeps_its_embeddings(method, sampled, tmp_path):
    graph = compressed(zoo.onnx, method, sampled)
    found, size = cosines(embeddings_on_cpu(graph), in_fp32()), size_of(graph, tmp_path)
    print(f"\n{method}: {size} bytes, cosine {found.mean():.5f}, at least {found.min():.5f}")
    assert found.min() >= 0.999
    assert size < {"float16": 0.51, "int8": 0.28}[method] * size_of(zoo.onnx("minilm"), tmp_path)


def test_palettes_are_no_further_than_those_of_coremltools(tmp_path):
    sources = {"coremltools": zoo.mlpackage("minilm-kmeans4")}
    sources["palette4"] = compressed(zoo.mlpackage, "palette4", False)
    sources["with samples"] = compressed(zoo.mlpackage, "palette4", True)
    sizes = {name: size_of(source, tmp_path) for name, source in sources.items()}
    means = {name: cosines(embeddings_on_cpu(s), in_fp32()).mean() for name, s in sources.items()}
    print(f"\n{sizes} bytes, cosines {means}")
    assert sizes["palette4"] <= sizes["coremltools"]
    assert means["with samples"] > means["palette4"] >= means["coremltools"]


@each_way
@pytest.mark.parametrize("method", STREAMED)
def test_minilm_streams_and_is_right_under_emulation(method, sampled):
    graph, samples = compressed(zoo.onnx, method, sampled), passages()[0] if sampled else None
    kinds = engine_ops(assert_proven(graph, "M4", samples=samples))
    streamed = sum(kinds[kind] for kind in STREAMED.values())
    found = emulated(graph, "M4", 8, samples=samples)
    agreement = cosines(found, embeddings_on_cpu(graph, 8)).min()
    print(f"\n{method}: {streamed} of {kinds['conv']} stream; cosine with the CPU {agreement:.5f}")
    assert kinds["conv"] == MATRICES
    assert streamed >= 0.9 * MATRICES
    assert agreement >= 0.9999
    if method == "int8":
        assert cosines(found, in_fp32()).min() >= 0.999


def test_the_published_int8_minilm_streams():
    """Without the guard: it rounds its activations too, which the guard takes for straying."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    more = {"token_type_ids": np.zeros((1, 128), np.int64)}
    options = {"shapes": {"batch_size": 1, "sequence_length": 128}}
    options["guard"] = False
    assert engine_ops(assert_proven(path, "M5", **options))[STREAMED["int8"]] == MATRICES
    found = cosines(emulated(path, "M5", 8, more, **options), in_fp32())
    peer = cosines(embeddings_of_onnx_runtime(path, 8, **more), in_fp32())
    print(f"\ncosine {found.mean():.5f}, and by ONNX Runtime {peer.mean():.5f}")
    # No two runtimes round its activations alike, so compare how far off each is.
    assert 1 - found.mean() <= 1.25 * (1 - peer.mean())


def test_int4_changes_a_language_model_less_than_q4_0():
    import torch
    import transformers

    from aneext._compress.quantizers import quantize_int4

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    feeds = [feed for feed in zoo.varied_inputs("smollm2") if feed["attention_mask"].all()]
    ids = torch.from_numpy(np.concatenate([feed["input_ids"] for feed in feeds[:12]]))
    matrices = {k: p.detach().numpy() for k, p in model.named_parameters() if "proj" in k}

    @torch.no_grad()
    def predict(change):
        weights = {key: torch.from_numpy(change(matrix)) for key, matrix in matrices.items()}
        return torch.func.functional_call(model, weights, (ids,)).logits.log_softmax(-1)

    exact = predict(lambda matrix: matrix)
    ours, theirs = (
        float((exact.exp() * (exact - predict(change))).sum(-1).mean())
        for change in (lambda matrix: quantize_int4(matrix).expand(), q4_0)
    )
    print(f"\nKL divergence over {ids.numel()} tokens: {ours:.3f}, and with Q4_0 {theirs:.3f}")
    assert ours <= theirs
