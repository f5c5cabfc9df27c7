"""Usage: seeds.py FOLDER

Writes the inputs that the fuzzers start from, a folder for each target.
"""

import contextlib
import hashlib
import itertools
import json
import re
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "python"))

import small_models  # noqa: E402
from onnx.backend.test.loader import load_model_tests  # noqa: E402

import aneext  # noqa: E402
import e5_samples  # noqa: E402
from aneext.importers import import_model  # noqa: E402
from gguf_files import write_gguf  # noqa: E402
from language_models import FAMILIES, seeded_model  # noqa: E402
from shared_files import SHARED  # noqa: E402
from small_tokenizers import TEMPLATE  # noqa: E402

SAVED = ["model.mil", "aneext.manifest", "weights/weight.bin", "weights/parameters.bin"]
TEMPLATES = [
    TEMPLATE,
    "{% set n = namespace(s='') %}{% for m in messages[::-1] if m.role != 'tool' %}"
    "{% set n.s = n.s ~ m.content.split('b')[0].replace('a', 'aa') * 2 %}{% endfor %}{{ n.s }}",
    "{% macro f(x) %}{{ x | tojson(indent=2) | indent(4) }}{% endmacro %}{{ f(messages) }}",
    "{{ messages | map(attribute='role') | join(', ') | center(20) }}{{ '%5d' % 2 ** 3 }}",
    "{% for i in range(3) %}{% generation %}{{ '{:4}'.format(i) }}{% endgeneration %}{% endfor %}",
    "{{ strftime_now('%d') }}{% if tools %}{{ raise_exception('No' + bos_token) }}{% endif %}",
]


def add(target, content, largest=6000):
    if len(content) <= largest:
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def add_program(text):
    """Declared results lose their dimensions, so that a changed input or argument still parses."""
    declared = re.compile(r"(?<=, \[)[\d, ]+(?=\]> \w+(, [^=()]*)? = (?!const\())")
    add("text", text.encode())
    if len(text) % 4 == 0:  # `verbatim` takes only fixed ones.
        add("run", text.encode())
    add("run", declared.sub(lambda dims: re.sub(r"\d+", "?", dims[0]), text).encode())


def add_model(path, content):
    add("models", content, 3000)
    with contextlib.suppress(aneext.Error):
        add_program(str(import_model(path)))


def add_saved(folder):
    files = [(folder / name).read_bytes() for name in SAVED if (folder / name).exists()]
    add("saved", b"<<next file>>".join(files))
    add("text", files[1])
    for weights in files[2:]:
        add("containers", weights)


def add_manifests(folder):
    small_models.save_calibrated(folder)
    manifest = folder / "aneext.manifest"
    text = manifest.read_text()
    # These come from larger models, from a guard that fired, and from an importer.
    tabled = text.replace("[", "[calibration_least_tabled = fp32(0.25), ", 1)
    provisional = tabled.replace("[", "[calibration_is_provisional = bool(true), ", 1)
    for variant in (text, tabled, provisional, text.replace("dims_2", "loose_dims_2")):
        add("manifests", variant.encode())
        manifest.write_text(variant)
        add_saved(folder)
    source = (TESTS.parent / "src/mil/calibration.cpp").read_text()
    missing = [key for key in re.findall(r'"(calibration_\w+)"', source) if key not in provisional]
    assert not missing, f"no seed has {missing}"


def add_checkpoint(model, is_sharded):
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    tokenizer = small_models.tiny_tokenizer()
    settings = {"bos_token": "<s>", "eos_token": {"content": "<|im_end|>"}}
    files = {"config.json": json.loads(model.config.to_json_string()), "tokenizer.json": tokenizer}
    if is_sharded:
        files |= {
            "model.safetensors.index.json": {
                "weight_map": {"a": "a.safetensors", "b": "b.safetensors"}
            },
            "a.safetensors": dict([shapes.popitem()]),
            "b.safetensors": shapes,
            "special_tokens_map.json": settings,
            "chat_template.json": {"chat_template": [{"name": "default", "template": TEMPLATE}]},
        }
    else:
        settings["added_tokens_decoder"] = {"9": {"content": "<|end|>", "special": True}}
        files |= {
            "model.safetensors": shapes,
            "tokenizer_config.json": settings | {"chat_template": TEMPLATE},
            "generation_config.json": {"eos_token_id": [2, 9]},
        }
    add("checkpoints", json.dumps(files).encode(), 20_000)


def add_gguf(model, path, qtype, is_byte_level):
    tokens = list(small_models.tiny_tokenizer()["model"]["vocab"])
    entries = {"tokens": tokens, "token_type": [2, 3, 3, 1, 1, 1, 1, 4, 6], "add_bos_token": True}
    entries |= {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if is_byte_level:
        entries |= {"model": "gpt2", "pre": "qwen2", "merges": ["a b"]}
    else:
        entries |= {"model": "llama", "scores": [-float(rank) for rank in range(len(tokens))]}
    changes = {f"tokenizer.ggml.{key}": value for key, value in entries.items()}
    write_gguf(path, model, qtype, changes=changes | {"tokenizer.chat_template": TEMPLATE})
    add("gguf", path.read_bytes(), 100_000)


def add_language_models(scratch):
    qtypes = ["Q4_0", "Q8_0", "Q4_1", "BF16", "Q5_0", "Q5_1", "IQ4_NL", "F16"]
    for index, (family, qtype) in enumerate(zip(FAMILIES, itertools.cycle(qtypes))):
        sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 32}
        model = seeded_model(family, num_attention_heads=1, num_key_value_heads=1, **sizes)
        add_checkpoint(model, index % 2)
        add_gguf(model, scratch / "model.gguf", qtype, index % 2)
    for template in TEMPLATES:
        add("templates", template.encode())
    for index in range(6):
        add("store", bytes([index, 0, 70]))
        add("store", bytes([index, 0, 200]) + b"7")


def add_public_files(scratch):
    for path in SHARED.glob("corpus/*/model.mil"):
        add_program(path.read_text())
    for path in SHARED.glob("corpus/e5/*/model.hwx"):
        add("containers", path.read_bytes(), 40_000)
    with tarfile.open(SHARED / "op-cases.tar.xz") as cases:
        cases.extractall(scratch, filter="data")
    for index, path in enumerate(sorted(scratch.rglob("model.mlpackage"))):
        add_model(path, next(path.rglob("model.mlmodel")).read_bytes())
        if index % 20 == 0:
            with contextlib.suppress(aneext.Error):
                aneext.compile(path, device="cpu").save(path.parent / "saved")
                add_saved(path.parent / "saved")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    add("containers", e5_samples.dispatch())
    for manifest in (TESTS / "python").rglob("aneext.manifest"):
        add_saved(manifest.parent)
    with tempfile.TemporaryDirectory() as folder:
        add_manifests(Path(folder, "calibrated"))
        add_language_models(Path(folder))
        for case in load_model_tests(kind="node"):
            if "_expanded" not in case.name:
                Path(folder, "case.onnx").write_bytes(case.model.SerializeToString())
                add_model(Path(folder, "case.onnx"), case.model.SerializeToString())
                Path(folder, "case.onnx").unlink()
        if SHARED.is_dir():
            add_public_files(Path(folder))
