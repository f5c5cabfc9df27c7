import numpy as np
import pytest
import scipy.stats
import torch
import transformers

from aneext.llm._sampling import Sampler

LOGITS = np.random.default_rng(0).standard_normal(700).astype(np.float32) * 3


@pytest.mark.parametrize(
    ("temperature", "top_p", "top_k"),
    [(0.7, 1.0, 0), (2.0, 1.0, 0), (1.0, 0.8, 0), (1.5, 1.0, 12), (1.5, 0.6, 40), (1, 0.9, 9000)],
)
def test_draws_follow_the_distribution_of_transformers(temperature, top_p, top_k):
    scores = torch.tensor(LOGITS[None]).double() / temperature
    scores = transformers.TopKLogitsWarper(top_k or len(LOGITS))(None, scores)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy() * 4000
    sampler = Sampler(temperature, top_p, top_k, seed=0)
    draws = [sampler.draw(LOGITS) for _ in range(4000)]
    counts = np.bincount(draws, minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    bins = np.where(expected < 5, expected.argmax(), np.arange(len(LOGITS)))
    found, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    assert scipy.stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue > 0.001


@pytest.mark.parametrize("options", [(0, 1, 0), (1e-300, 1, 0), (1, 1e-9, 0), (5, 1, 1)])
def test_the_extremes_are_greedy(options):
    best = int(LOGITS.argmax())
    assert {Sampler(*options, seed).draw(LOGITS) for seed in range(20)} == {best}


@pytest.mark.parametrize("options", [(0, 1, 0), (1, 1, 0), (1, 0.5, 9)])
@pytest.mark.parametrize("index", [0, 699])
def test_logits_that_are_not_finite(options, index):
    logits, sampler = np.full(700, -np.inf, np.float32), Sampler(*options, seed=0)
    assert sampler.draw(logits) == -1
    logits[index] = 1
    assert sampler.draw(logits) == index
    for value in (np.nan, np.inf):
        logits[699 - index] = value
        assert sampler.draw(logits) == -1
