"""`svae.register_attention`: training, reloading, entry points and invalid modules."""

import re
import signal
import sys
from functools import partial

import numpy as np
import pytest
import torch
from conftest import TINY_FLAGS, TINY_OPTIONS, make_toy_sentences
from torch import nn

import svae
from svae import InputError
from svae.model.attention import ATTENTION_MODULES, UniformAttention
from svae.paths import ROOT
from svae.training.recipes.learned import build_untrained_model
from svae.training.trainer import Trainer

TEXTS = make_toy_sentences(60)
train = partial(svae.train, TEXTS, device="cpu", quiet=True, steps=4, **TINY_OPTIONS)


class NormAttention(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()

    def forward(self, states, final_state):
        return states.norm(dim=-1).softmax(-1)


class MixedAttention(nn.Module):
    """Has parameters of 0 to 3 dimensions, an unused layer and a random buffer."""

    def __init__(self, hidden_size):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.norm = nn.LayerNorm(hidden_size)
        self.convolution = nn.Conv1d(hidden_size, 1, 3, padding=1)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("offset", torch.randn(hidden_size))

    def forward(self, states, final_state):
        scores = self.convolution(self.norm(states.float() + self.offset).mT)[:, 0]
        return (self.scale * scores).softmax(-1)


@pytest.fixture(autouse=True)
def restore_registry():
    registered = dict(ATTENTION_MODULES)
    yield
    ATTENTION_MODULES.clear()
    ATTENTION_MODULES.update(registered)


def test_documented_example_trains_and_reloads_only_when_registered(tmp_path, monkeypatch):
    text = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    code = re.search(r"```py\n(.*?)```", text, re.DOTALL)[1]
    assert len(code.splitlines()) <= 15
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(svae, "train", partial(svae.train, hidden_size=16, latent_size=16))
    (tmp_path / "my.txt").write_text("\n".join(TEXTS))
    exec(code, namespace := {"__name__": "example"})
    model = namespace["model"]
    matrix = model.checkpoint.weights["encoder.forward_attention.matrix"]
    assert 0 < np.abs(matrix - np.eye(16) / 4).max() < 0.1
    assert np.array_equal(svae.load("runs/bilinear").encode(TEXTS), model.encode(TEXTS))
    del ATTENTION_MODULES["bilinear"]
    with pytest.raises(InputError, match="attention 'bilinear' is not registered"):
        svae.load("runs/bilinear")


@pytest.mark.parametrize(
    ("module_type", "preset"),
    [(NormAttention, "learned"), *((MixedAttention, p) for p in ("learned", "copier", "paper"))],
)
def test_custom_attention_trains_model_and_imputer(module_type, preset, tmp_path):
    svae.register_attention("custom")(module_type)
    train(tmp_path, attention="custom", preset=preset)
    model = train(tmp_path, attention="custom", preset=preset, task="imputation")
    assert model.attention(TEXTS[0]).weight.sum() == pytest.approx(1, abs=1e-5)
    assert len(model.impute("the cat ___ milk")) == 5
    for network in model.autoencoder.network, model.imputer.network:
        assert isinstance(attention := network.encoder.backward_attention, module_type)
        if module_type is MixedAttention:
            assert 0 < abs(attention.scale.item() - 2) < 0.1
    assert np.isfinite(build_untrained_model(model).encode(TEXTS[0])).all()


def test_custom_attention_resumes_and_fine_tunes(tmp_path, monkeypatch):
    svae.register_attention("custom")(MixedAttention)
    train_custom = partial(train, attention="custom", preset="learned")
    expected, run_step = train_custom(tmp_path / "whole").checkpoint, Trainer.run_step

    def run_interrupted_step(self, progress):
        signal.raise_signal(signal.SIGINT)
        return run_step(self, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_step", run_interrupted_step)
        train_custom(tmp_path / "resumed")
    resumed = train_custom(tmp_path / "resumed", resume=True).checkpoint
    assert resumed.fingerprint == expected.fingerprint
    child = train(tmp_path / "child", preset="learned", init_from=tmp_path / "whole", seed=1)
    key = "encoder.forward_attention.offset"
    assert np.array_equal(child.checkpoint.weights[key], expected.weights[key])


def test_commands_load_attention_from_entry_point(run_cli, toy_text_file, tmp_path, monkeypatch):
    metadata = tmp_path / "plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[svae.attention]\nnorm = {__name__}:NormAttention\nbroken = {__name__}:Missing\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    command = "train", toy_text_file, "--out", tmp_path / "run", "--steps=1", *TINY_FLAGS
    assert "Cannot import the attention 'broken'" in run_cli(*command, "--attention=broken").err
    assert "additive, norm, broken" in run_cli(*command, "--attention=other").err
    assert run_cli(*command, "--attention=norm").code == 0
    del ATTENTION_MODULES["norm"]
    assert run_cli("reconstruct", "-", "--model", tmp_path / "run", stdin=TEXTS[0]).code == 0


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda _, states, final: states.sum(-1), "do not sum to 1"),
        (lambda _, states, final: states.sum(-1).softmax(0), "do not sum to 1"),
        (lambda _, states, final: states.sum(-1) * torch.nan, "do not sum to 1"),
        (lambda _, states, final: states[..., :1].softmax(1), r"returned \(2, 5, 1\)"),
        (lambda _, states, final: None, "returned NoneType"),
    ],
)
def test_invalid_weights_are_rejected_before_training(forward, message, tmp_path):
    svae.register_attention("custom")(type("Invalid", (NormAttention,), {"forward": forward}))
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", attention="custom")
    assert not (tmp_path / "run").exists()


def test_register_attention_rejects_invalid_arguments(tmp_path):
    for name, module_type, message in (
        ("uniform", NormAttention, "already"),
        ("custom", NormAttention(1), "subclass of torch.nn.Module"),
        (NormAttention, NormAttention, "Give a string"),
    ):
        with pytest.raises(InputError, match=message):
            svae.register_attention(name)(module_type)
    assert ATTENTION_MODULES["uniform"] is UniformAttention
    for _ in range(2):  # as when a notebook cell is rerun
        svae.register_attention("custom")(type("Redefined", (NormAttention,), {}))
    with pytest.raises(InputError, match="--kind svae"):
        train(tmp_path, attention="custom", kind="vae")
