"""The commands that the manual shows run, on small files of the names that it uses."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import aneext
import e5_samples
from gguf_files import write_gguf
from language_models import seeded_model
from mil_text import program
from onnx_models import parse, save
from small_tokenizers import write_tokenizer

PAGE = Path(__file__).parents[3] / "docs" / "cli.md"
RELEASED_PAGE = Path(__file__).parents[1] / "released/45c4db0/manual/cli.txt"
# The whole of these takes minutes, and a risky check could restart a Mac.
SHORTENED = {
    "bench": ["--quick", "--no-plots"],
    "selftest": ["--list"],
    "chat": ["--max-tokens", "2"],
}


def write_files():
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    ids, mask = np.ones((2, 1, 128), np.float32)
    np.savez("inputs.npz", ids=ids, mask=mask)
    for name, array in {"ids": ids, "mask": mask, "x": ids}.items():
        np.save(name, array)
    ports = "(float[1, N] ids, float[1, 128] mask) => (float[1, 128] y)"
    save(parse(ports + "{ y = Mul(ids, mask) }"), Path())
    build = mb.program([mb.TensorSpec((1, 128)), mb.TensorSpec((1, 128))])
    ct.convert(build(lambda ids, mask: mb.mul(x=ids, y=mask))).save("model.mlpackage")

    write_gguf(
        "model.gguf", seeded_model("llama"), "Q8_0", tokenizer_folder=write_tokenizer("text")
    )

    g = aneext.Graph()
    g.output("y", g.linear(g.input("x", (1, 128)), np.eye(128, dtype=np.float32)))
    aneext.compile(g, device="cpu").save("linear")
    Path("linear/weights").rename("weights")
    relu = "tensor<fp32, [1, 128]> y = relu(x = x);"
    Path("model.mil").write_text(program(relu, "tensor<fp32, [1, 128]> x"))
    for bundle in ["H14C.bundle", "Library/Caches/app/com.apple.e5rt.e5bundlecache/H14C.bundle"]:
        Path(bundle).mkdir(parents=True)
        Path(bundle, "H14C.e5").write_bytes(e5_samples.dispatch())


def commands_of(page):
    lines = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text("utf-8"))).splitlines()
    assert lines
    return [tuple(shlex.split(line, comments=True)) for line in lines]


@pytest.mark.filterwarnings("ignore")
def test_every_command_succeeds(here, engine, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files()
    for line in dict.fromkeys([*commands_of(PAGE), *commands_of(RELEASED_PAGE)]):
        name, command, *words = line
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Hello")))
        code, out, err = here(command, *words, *SHORTENED.get(command, []))
        assert (name, code) == ("aneext", 0), f"{line}\n{out}{err}"
