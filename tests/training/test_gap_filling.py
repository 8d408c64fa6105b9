"""The single-pass gap posteriors equal those of encoding each masked sentence."""

from random import Random

import pytest
import torch
from conftest import TINY_OPTIONS, make_toy_sentences

import svae
from svae.text.gaps import mask_position, mask_tokens
from svae.text.vocabulary import MARKER_IDS
from svae.training.job import Job
from svae.training.recipes.gap_filling import compute_gap_posteriors
from svae.training.run import run_job


@pytest.mark.parametrize(
    ("kind", "attention"), [("ae", "ratio"), ("svae", "ratio"), ("svae", "softmax")]
)
def test_gap_posteriors_match_per_gap_encoding(kind, attention, toy_text_file, tmp_path):
    for options in {"kind": kind, "steps": 1}, {"task": "imputation", "steps": 40, "rate": 0.02}:
        options |= TINY_OPTIONS | {"attention": attention}
        job = Job(files=[toy_text_file], output_directory=tmp_path, options=options, device="cpu")
        run_job(job, quiet=True)
    imputer = svae.load(tmp_path, "cpu").imputer
    assert imputer.network.shifts.abs().max() > 0.1
    markers = torch.tensor(MARKER_IDS)
    assert torch.equal(imputer.network.embed_ids(markers), imputer.network.table[markers])

    text = svae.tokenize(" ".join(make_toy_sentences(10, seed=1)))
    for words in text[:1], text[:2], text[:13], text[:39]:
        masked = [mask_position(words, index) for index in range(len(words))]
        expected = imputer.compute_posterior([*masked, mask_tokens(words, 3, Random(0))[0]])
        ids = torch.tensor([imputer.vocabulary.to_ids(words)])
        actual = compute_gap_posteriors(imputer.network, ids)
        torch.testing.assert_close(actual.mean[0], expected.mean, atol=1e-3, rtol=1e-3)
