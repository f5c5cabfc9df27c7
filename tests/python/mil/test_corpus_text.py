"""Real programs parse, type-check, and print as Apple's compiler wrote them."""

import re

import pytest

import aneext
from aneext._core import parse_without_weights
from shared_files import SHARED, needs_shared

pytestmark = needs_shared
NAMES = sorted(path.parent.name for path in SHARED.glob("corpus/*/model.mil"))


def parse(text):
    return parse_without_weights(text.encode(), b"model.mil")


def text_of(name):
    return (SHARED / "corpus" / name / "model.mil").read_text()


def test_the_corpus_is_whole():
    assert len(NAMES) == 38


@pytest.mark.parametrize("name", NAMES)
def test_printing_and_parsing_again_changes_nothing(name):
    printed = str(parse(text_of(name)))
    assert str(parse(printed)) == printed


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("hand-")])
def test_our_text_is_apples(name):
    def lines(text):
        return "".join(text.split()).split(";")

    assert lines(str(parse(text_of(name)))) == lines(text_of(name))


@pytest.mark.parametrize("name", ["silero-fp16", "hand-sdpa-bwd", "hand-sdpa-fwd"])
def test_every_declared_shape_is_checked(name):
    text = text_of(name)
    declarations = list(re.finditer(r"(?m)^\s*tensor<\w+, \[(\d+)[^=(]*= (?!const\()", text))
    assert len(declarations) > 5
    for found in declarations:
        wrong = text[: found.start(1)] + str(int(found[1]) + 1) + text[found.end(1) :]
        with pytest.raises(aneext.ParseError, match="is declared") as caught:
            parse(wrong)
        assert caught.value.line == text.count("\n", 0, found.start(1)) + 1
