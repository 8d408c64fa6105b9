"""Beam search against exhaustive, greedy and unpruned search."""

import math
from itertools import product

import pytest
import torch
from conftest import build_tiny_network

import svae
from benchmarks.baseline import run_plain_search
from svae.files.examples import load_example_sentences
from svae.model.search import run_beam_search, run_nucleus_sampling, select_top_tokens
from svae.text.vocabulary import END_ID, MARKER_IDS, UNKNOWN_ID

ALLOWED_IDS = (UNKNOWN_ID, 4, 5)


def build_peaked_network(vocabulary_size, seed):
    network = build_tiny_network(vocabulary_size=vocabulary_size, seed=seed).requires_grad_(False)
    network.decoder.output.weight *= 4
    return network


def search_exhaustively(network, latent, max_words):
    """Return every possible output for `latent`, scored by teacher forcing, best first."""
    state, context = network.decoder.init_state(latent[None])
    scored = []
    for length in range(1, max_words + 1):
        for ids in product(ALLOWED_IDS, repeat=length):
            target = [*ids, END_ID][:max_words]
            previous = network.embed_ids(torch.tensor([[END_ID, *target[:-1]]]))
            states = network.decoder(previous, state, context)[0]
            scores = network.compute_logits(states).log_softmax(-1)
            scored.append((scores[range(len(target)), target].sum().item(), list(ids)))
    return sorted(scored, reverse=True)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("top_k", [1, 10])
def test_wide_beam_matches_exhaustive_search(seed, top_k):
    network, latents = build_peaked_network(6, seed), 3 * torch.randn(3, 5)
    results = run_beam_search(network, latents, beam=120, max_words=4, top_k=top_k, margin=math.inf)
    for latent, outputs in zip(latents, results, strict=True):
        scores, ids = zip(*search_exhaustively(network, latent, 4)[:top_k], strict=True)
        assert [output.ids for output in outputs] == list(ids)
        assert [output.log_probability for output in outputs] == pytest.approx(scores, abs=1e-4)


def test_beam_size_1_matches_greedy_search():
    network, latents = build_peaked_network(30, 0), 3 * torch.randn(20, 5)
    results = run_beam_search(network, latents, beam=1, max_words=6)
    assert [outputs[0].ids for outputs in results] == run_plain_search(network, latents, 1, 6)


def test_pruning_preserves_outputs(default_models):
    """Decode latent midpoints, where the best output often ranks low in early steps."""
    model = default_models["svae"]
    endpoints = model.encode(load_example_sentences().sentence[:32])
    latents = torch.from_numpy(endpoints[:16] + endpoints[16:]) / 2
    network = model.autoencoder.network

    def search_pruned(**options):
        return [
            best.ids
            for (best,) in run_beam_search(network, latents, beam=7, max_words=40, **options)
        ]

    expected = run_plain_search(network, latents, 7, 40)
    assert search_pruned() == expected
    assert search_pruned(margin=1.0) != expected  # the test is sensitive to the margin


@pytest.mark.parametrize("vocabulary_size", [50, 1024, 2001])
def test_select_top_tokens_matches_topk_of_allowed_ids(vocabulary_size):
    network, states = build_peaked_network(vocabulary_size, 0), torch.randn(40, 6)
    network.decoder.word_bias[[MARKER_IDS[0], -1]] = 9
    expected = network.compute_logits(states).log_softmax(-1)
    expected[:, MARKER_IDS] = -math.inf
    values, ids = select_top_tokens(network, states, 5, MARKER_IDS)
    assert torch.equal(ids, expected.topk(5).indices)
    torch.testing.assert_close(values, expected.topk(5).values)


def test_search_without_repeats_returns_distinct_tokens():
    network, latents = build_tiny_network(vocabulary_size=12), torch.randn(8, 5)
    network.decoder.word_bias.data[[END_ID, 5]] = torch.tensor([-50.0, 5.0])  # favours repeating 5

    def count_tokens(**options):
        results = run_beam_search(network, latents, beam=3, max_words=6, **options)
        return {(len(best.ids), len(set(best.ids))) for (best,) in results}

    assert count_tokens() == {(6, 1)} and count_tokens(allow_repeats=False) == {(6, 6)}


@pytest.mark.parametrize("top_p, expected", [(0, [1]), (0.7, [5 / 8, 3 / 8]), (1, [0.5, 0.3, 0.2])])
def test_nucleus_sampling_matches_truncated_distribution(top_p, expected):
    network = build_tiny_network().requires_grad_(False)
    network.decoder.output.weight.zero_()
    network.decoder.word_bias[:] = torch.tensor([9, 9, 9, 9, 0.5, 0.3, 0.2]).log()
    noise = (torch.arange(80.0)[:, None] + 0.5) / 80
    ids = torch.tensor(run_nucleus_sampling(network, torch.zeros(80, 5), top_p, noise))[:, 0]
    assert (ids.bincount() / 80).tolist() == pytest.approx([0, 0, 0, 0, *expected])


@pytest.mark.parametrize(
    "text", ["the president is expected to give a speech on monday at ...", "the ___ is in ..."]
)
def test_imputed_fills_are_independent_of_top_k(default_models, text):
    expected = list(default_models["svae"].impute(text, 20).text)
    for top_k in 1, 5:
        assert list(default_models["svae"].impute(text, top_k).text) == expected[:top_k]


def test_imputed_endings_vary_in_length(default_models):
    endings = default_models["svae"].impute("he has lived for many years in the united ...").text
    assert "states" in list(endings) and endings.str.contains(" ").any()


def test_exact_reconstruction_matches_beam_search(loose_models):
    model, shortcuts = loose_models["svae"], []
    for text in load_example_sentences().sentence[:25]:
        latent = model.encode([text], 5)
        (best,) = model.autoencoder.search_outputs(latent)[0]
        shortcuts.append(
            output := model.autoencoder.try_exact_reconstruction(latent, svae.tokenize(text))
        )
        if output:
            assert output.words == best.words
            assert output.probability == pytest.approx(best.probability, rel=1e-3)
    assert any(shortcuts) and not model.autoencoder.try_exact_reconstruction(
        latent, ["another", "sentence"]
    )
