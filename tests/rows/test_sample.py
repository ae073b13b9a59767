import math

import numpy as np
import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.rows import SampleCase, Sampling, kept_probabilities
from llmspeed_lab.families.rows.sample_case import philox
from tests.support import checked, laid_out, normal

INF = math.inf


def seeded(device, seed=0):
    return torch.Generator(device).manual_seed(seed)


def p_value(tokens, probabilities):
    """Of the chi-squared test. A token that cannot be drawn fails it outright."""
    counts = tokens.cpu().bincount(minlength=len(probabilities)).double()
    possible = probabilities > 0
    assert counts[~possible].sum() == 0
    expected = probabilities[possible] * len(tokens)
    statistic = ((counts[possible] - expected) ** 2 / expected).sum()
    return float(torch.special.gammaincc((possible.sum() - 1).clamp(min=1) / 2, statistic / 2))


# Weights, the settings, and the weights that are left, worked out by hand.
FILTERS = {
    "none": ([4, 3, 0, 2, 1], {}, [4, 3, 0, 2, 1]),
    "cold": ([4, 3, 0, 2, 1], {"temperature": 0.5}, [16, 9, 0, 4, 1]),
    "top_k": ([4, 3, 0, 2, 1], {"top_k": 2}, [4, 3, 0, 0, 0]),
    "tie at k": ([2, 4, 2, 1, 2], {"top_k": 2}, [2, 4, 2, 0, 2]),
    "k reaches -inf": ([4, 0, 0, 0, 1], {"top_k": 4}, [4, 0, 0, 0, 1]),
    "k beyond all": ([4, 3, 0, 2, 1], {"top_k": 99}, [4, 3, 0, 2, 1]),
    "top_p": ([1, 4, 3, 0, 2], {"top_p": 0.75}, [0, 4, 3, 0, 2]),
    "tie at p": ([2, 4, 2, 1, 2], {"top_p": 0.5}, [2, 4, 2, 0, 2]),
    "p of 0": ([2, 4, 2, 4, 2], {"top_p": 0.0}, [0, 4, 0, 4, 0]),
    "k, then p": ([1, 4, 3, 1, 2], {"top_k": 3, "top_p": 0.75}, [0, 4, 3, 0, 0]),
    "temperature, then p": ([1, 4, 3, 0, 2], {"temperature": 0.5, "top_p": 0.75}, [0, 16, 9, 0, 0]),
}


@pytest.mark.parametrize("name", FILTERS)
def test_the_distribution_is_the_exact_one(name, device):
    weights, settings, kept = FILTERS[name]
    logits, exact = torch.tensor(weights).log() - 1, torch.tensor(kept).double() / sum(kept)
    torch.testing.assert_close(
        kept_probabilities(logits, Sampling(**settings)).float(), exact.float()
    )
    batch = logits.to(device).expand(500 if device == "cpu" else 200_000, -1)
    assert p_value(lab.sample(batch, **settings, generator=seeded(device)), exact) > 1e-4


def test_that_test_notices_a_wrong_temperature():
    logits = torch.tensor([4.0, 3, 2, 1]).log()
    tokens = lab.sample(logits.expand(500, -1), 0.5, generator=seeded("cpu"))
    assert p_value(tokens, logits.double().softmax(0)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("vocabulary", [50257, 262144])
@pytest.mark.parametrize("settings", [{}, {"top_p": 0.8}, {"top_k": 300, "top_p": 0.9}], ids=str)
def test_the_distribution_over_a_large_vocabulary(vocabulary, settings):
    logits = 3 * normal(vocabulary, dtype=torch.bfloat16)
    exact = kept_probabilities(logits, Sampling(**settings))
    tokens = lab.sample(
        logits.cuda().expand(50_000, -1), **settings, generator=seeded("cuda")
    ).cpu()
    assert exact[tokens].min() > 0
    ranked, order = exact.sort()
    bins = torch.empty_like(order).scatter_(0, order, (ranked.cumsum(0) * 99.9).long())
    assert p_value(bins[tokens], bins.bincount(exact)) > 1e-4


@pytest.mark.parametrize(
    "case",
    [
        SampleCase(3, 1, "fp16"),
        SampleCase(3, 7, "fp16", top_k=3),
        SampleCase(3, 4097, "fp16", top_k=1000, top_p=0.02),
        SampleCase(2, 50257, "bf16", top_k=50),
        SampleCase(1, 262144, "fp32", top_k=200_000),
    ],
    ids=str,
)
def test_the_token_is_the_one_that_sorting_finds_with_the_same_noise(case, device):
    logits, seed = case.make_inputs(device, seed=5, scale=3)
    tokens = checked(case.bind(lab.stage("rows/sample")), laid_out(logits, "offset"), seed)
    assert tokens.tolist() == case.pytorch(logits, seed).tolist()


@pytest.mark.parametrize("parts", [3, 8])
def test_a_cluster_draws_what_one_block_does(parts, hopper):
    logits, stage = normal(2, 9001, device=hopper), lab.stage("rows/sample")
    settings = {"top_k": 500, "top_p": 0.2, "seed": torch.tensor([3], device=hopper), "warps": 2}
    alone = stage(logits, parts=1, **settings)
    assert torch.equal(checked(stage, logits, parts=parts, **settings), alone)


def test_philox_gives_its_published_answer():
    words = philox(0, [np.zeros(1, np.uint64)] * 4)
    assert [int(word[0]) for word in words] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_temperature_0_is_the_first_maximum(device):
    logits = normal(2, 5000, device=device)
    logits[0, [4999, 1234, 3000]] = 9
    logits[1] = -3
    assert lab.sample(logits, 0).tolist() == [1234, 0]


@pytest.mark.parametrize("settings", [(0,), (1,), (1e-40, 2, 0.5), (1e38, 1)], ids=str)
def test_nan_and_infinities_give_the_documented_token(settings, device):
    rows = [[-INF] * 3, [math.nan] * 3, [math.nan, -INF, -3e38], [1, INF, math.nan]]
    assert lab.sample(torch.tensor(rows, device=device), *settings).tolist() == [0, 0, 2, 1]


def test_a_seed_decides_the_tokens(device):
    logits = normal(20, 100, device=device)
    generator = seeded(device)
    first, second = (lab.sample(logits, generator=generator) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(lab.sample(logits, generator=seeded(device)), first)
    torch.manual_seed(0)
    assert torch.equal(lab.sample(logits), first)


@pytest.mark.gpu
def test_a_replayed_graph_draws_new_tokens():
    logits, graph = normal(20, 1000, device="cuda"), torch.cuda.CUDAGraph()
    lab.sample(logits, top_p=0.9)
    with torch.cuda.graph(graph):
        tokens = lab.sample(logits, top_p=0.9)
    draws = set()
    for _ in range(5):
        graph.replay()
        draws.add(tuple(tokens.tolist()))
    assert len(draws) == 5


def test_an_empty_batch(device):
    tokens = lab.sample(normal(0, 9, device=device))
    assert (tokens.shape, tokens.dtype) == ((0,), torch.int64)


@pytest.mark.parametrize(
    "settings",
    [
        *({"temperature": bad} for bad in (-1, math.nan, INF, "1")),
        *({"top_k": bad} for bad in (-1, 1.5, None)),
        *({"top_p": bad} for bad in (-0.1, 1.1, math.nan)),
        {"generator": 3},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(lab.InputError, match=next(iter(settings))):
        lab.sample(normal(2, 9), **settings)


def test_an_empty_vocabulary_is_refused():
    with pytest.raises(lab.InputError, match="no token to choose"):
        lab.sample(normal(2, 0))
