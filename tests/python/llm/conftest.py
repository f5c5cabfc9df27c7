import functools

import pytest

from aneext import _core
from language_models import seeded_model
from small_tokenizers import write_tokenizer


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives a family's model of `transformers`, and its folder, which no test may change."""

    @functools.cache
    def save(family):
        model, folder = seeded_model(family), tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        return model, write_tokenizer(folder)

    return save


@pytest.fixture
def unrounded(monkeypatch):
    """Keeps the activations as floats, so that only the weights are under test."""
    monkeypatch.setattr(_core.Module, "with_rounded_activations", lambda module: module)
