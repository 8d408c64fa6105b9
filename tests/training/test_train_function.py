"""Tests of `svae.train`, the Python equivalent of `svae train`."""

import signal
from functools import partial

import pandas as pd
import pytest
from conftest import TINY_FLAGS, TINY_OPTIONS, make_toy_sentences

import svae
from svae import InputError
from svae.training.trainer import Trainer

TEXTS = make_toy_sentences(60)
train = partial(svae.train, device="cpu", quiet=True, steps=3, **TINY_OPTIONS)


def test_train_matches_cli_for_every_input_type(tmp_path, run_cli):
    table_file, first, second = (tmp_path / name for name in ("whole.csv", "a.txt", "b.txt"))
    pd.DataFrame({"line": TEXTS, "other": "x"}).to_csv(table_file, sep=";", index=False)
    first.write_text("\n".join(TEXTS[:20]))
    second.write_text("\n".join(TEXTS[20:]))
    run_cli(
        "train", first, second, "--out", tmp_path / "cli", "--steps=3", "--kind=vae", *TINY_FLAGS
    )
    multiline = pd.Series([text.replace(" ", "\n", 1) for text in TEXTS], index=range(60, 0, -1))
    models = [
        svae.load(tmp_path / "cli"),
        train(multiline, tmp_path / "series", kind="vae"),
        train([first, second], str(tmp_path / "files"), kind="vae", minutes=None),
        train(
            str(table_file), tmp_path / "table", kind="vae", column="line", separator="semicolon"
        ),
    ]
    assert len({model.checkpoint.fingerprint for model in models}) == 1


def test_train_does_not_parse_list_as_table_or_join_items(tmp_path):
    texts = ["text,label", *(text.removesuffix(".") for text in TEXTS), "One more. And another."]
    model = train(texts, tmp_path / "model", valid=TEXTS[:3], split=True)
    assert model.checkpoint.training["data"]["sentences"] == 63


def test_train_saves_on_sigint_and_resumes(tmp_path, monkeypatch):
    run_step = Trainer.run_step

    def run_interrupted_step(self, progress):
        signal.raise_signal(signal.SIGINT)
        return run_step(self, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="resume=True"):
        patch.setattr(Trainer, "run_step", run_interrupted_step)
        train(TEXTS, tmp_path / "stopped")
    with pytest.raises(InputError, match="unfinished run"):
        train(TEXTS, tmp_path / "stopped")
    resumed, uninterrupted = (
        train(TEXTS, tmp_path / "stopped", resume=True),
        train(TEXTS, tmp_path / "b"),
    )
    assert resumed.checkpoint.fingerprint == uninterrupted.checkpoint.fingerprint


@pytest.mark.parametrize(
    "text, options, message",
    [
        ([], {}, "empty"),
        (TEXTS[:3], {}, "Only 3 sentences"),
        (pd.Series(["fine", None]), {}, "Item 2 of the sentences is float"),
        (pd.DataFrame({"text": TEXTS}), {}, "flat list"),
        ([__file__] * 12, {}, "Give Paths"),
        ("nowhere.txt", {}, "Cannot read nowhere.txt"),
        (TEXTS, {"minuets": 3}, "no option 'minuets'"),
        (TEXTS, {"kind": "gan"}, "kind"),
        (TEXTS, {"tokens": "bytes"}, "tokens"),
        (TEXTS, {"column": "text"}, "for files"),
        (TEXTS, {"save_seconds": "often"}, "save_seconds"),
        (TEXTS, {"init_from": 3}, "init_from"),
    ],
)
def test_train_rejects_invalid_input_without_writing_model(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        train(text, tmp_path / "model", **options)
    assert not list(tmp_path.glob("model/*.json"))


def test_fine_tuned_model_records_and_reports_its_parent(tmp_path):
    parent = train(TEXTS, tmp_path / "base", preset="learned")
    child = train(TEXTS, tmp_path / "child", preset="learned", init_from=tmp_path / "base")
    data = child.checkpoint.training["data"]
    assert (data["parent"], data["init_from"]) == ("base", parent.checkpoint.fingerprint)
    assert child.summary()["Recipe"].startswith("Fine-tuned from base")
    assert "Fine-tuned" not in parent.summary()["Recipe"]
