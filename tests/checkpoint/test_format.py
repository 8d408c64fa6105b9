"""Saving, loading, validating and packing checkpoints."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import FIXTURES_DIRECTORY, train_tiny_model

import svae
from svae import InputError
from svae.checkpoint.catalogue import SHIPPED_MODELS, get_model_kind
from svae.checkpoint.format import Checkpoint, export_weights, load_classifier
from svae.paths import CHECKPOINTS_DIRECTORY, ROOT
from svae.release.pack import pack_models
from svae.release.schedule import MODEL_OPTIONS
from svae.storage import FORMAT_VERSION
from svae.training.job import Job, build_job
from svae.training.paraphrase import add_classifier
from svae.training.run import run_job

FORMAT_2 = FIXTURES_DIRECTORY / "format_2"
TEXTS = ["The red fox eats bread.", "The owl sings songs."]


@pytest.fixture
def model_directory(toy_model_directory, tmp_path):
    return shutil.copytree(toy_model_directory, tmp_path / "copy")


def test_save_and_load_round_trip(toy_model_directory, tmp_path):
    first = svae.load(toy_model_directory)
    saved = first.checkpoint
    weights = export_weights(first.autoencoder.network)
    Checkpoint(saved.architecture, weights, saved.embeddings, saved.training, saved.log).save(
        tmp_path
    )
    second = svae.load(tmp_path)
    assert np.array_equal(first.encode(TEXTS, 5), second.encode(TEXTS, 5))
    assert (second.checkpoint.training, second.checkpoint.log) == (saved.training, saved.log)
    assert {path.suffix for path in toy_model_directory.rglob("*") if path.is_file()} == {
        ".json",
        ".safetensors",
    }


def test_load_distinguishes_shipped_name_from_path(toy_model_directory, tmp_path, monkeypatch):
    shutil.copytree(toy_model_directory, tmp_path / "svae")
    monkeypatch.chdir(tmp_path)
    assert svae.load("svae").architecture.latent_size == 300
    assert svae.load("./svae").architecture.latent_size == 48


@pytest.mark.parametrize(
    "name",
    ["model.json", "weights.safetensors", "words/vocabulary.json", "words/vectors.safetensors"],
)
@pytest.mark.parametrize(
    "corrupt_file", [lambda p: p.unlink(), lambda p: p.write_bytes(p.read_bytes()[:-40])]
)
def test_load_names_missing_or_truncated_file(model_directory, name, corrupt_file):
    corrupt_file(model_directory / name)
    with pytest.raises(InputError, match=name.split("/")[-1]):
        svae.load(model_directory)


def test_load_rejects_weights_of_another_model(model_directory, default_models):
    shutil.copy(default_models["svae"].directory / "weights.safetensors", model_directory)
    with pytest.raises(InputError, match="does not belong"):
        svae.load(model_directory)


@pytest.mark.parametrize("is_format_2", [False, True])
@pytest.mark.parametrize(
    "before, after",
    [
        ('"coded": true', '"coded": false'),
        ('"coded": true,', ""),
        ('"tied": true', '"tied": false'),
        ('"kind": "svae"', '"kind": "vae"'),
        ('"attention": "ratio"', '"attention": "softmax"'),
        ('"hidden_size": ', '"hidden_size": -'),
        ('"architecture"', '"layers"'),
        ('"settings": {', '"settings": 5, "were": {'),
        ('"folder": "words"', '"folder": null'),
        ('"fingerprint": "', '"fingerprint": "0'),
        ('"format": ', '"format": null, "was": '),
    ],
)
def test_load_rejects_edited_metadata(toy_model_directory, tmp_path, is_format_2, before, after):
    directory = shutil.copytree(
        FORMAT_2 / "model" if is_format_2 else toy_model_directory, tmp_path / "copy"
    )
    path = directory / "model.json"
    path.write_text(path.read_text().replace(before, after, 1))
    with pytest.raises(InputError, match=r"copy.model\.json"):
        svae.load(directory)


def test_load_accepts_reformatted_metadata(model_directory, toy_model_directory):
    path = model_directory / "model.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(
        svae.load(model_directory).encode(TEXTS), svae.load(toy_model_directory).encode(TEXTS)
    )


def test_paraphrase_rejects_classifier_of_another_model(default_models, tmp_path):
    """Each pair has the same latent size, so only the fingerprint can detect the mismatch."""
    for seed in 0, 1:
        options = {"latent_size": 4, "seed": seed}
        train_tiny_model(FORMAT_2 / "prepared", tmp_path / str(seed), 1, options)
    (tmp_path / "pairs.tsv").write_text("the cat\tthe cat\t1\nthe cat\tthe owl\t0\n")
    add_classifier(tmp_path / "0", tmp_path / "pairs.tsv")
    assert svae.load(tmp_path / "0").paraphrase(*TEXTS).shape == (1,)
    shutil.copytree(FORMAT_2 / "model", tmp_path / "old")
    shutil.copytree(default_models["svae"].directory, tmp_path / "svae")
    (tmp_path / "words").symlink_to(default_models["svae"].directory.parent / "words")
    for source, target in (
        (tmp_path / "0", "1"),
        (tmp_path / "0", "old"),
        (FORMAT_2 / "model", "1"),
        (default_models["vae"].directory, "svae"),
    ):
        shutil.copy(source / "paraphrase.safetensors", tmp_path / target)
        with pytest.raises(InputError, match=r"paraphrase\.safetensors was trained for another"):
            svae.load(tmp_path / target).paraphrase(*TEXTS)


def test_load_rejects_newer_format(model_directory):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade svae"):
        svae.load(model_directory)


def test_format_1_run_resumes_with_same_outputs(toy_text_file, tmp_path):
    """Version 0.1.0 wrote the interrupted run, and the outputs of an uninterrupted one."""
    stored = FIXTURES_DIRECTORY / "format_1"
    directory = shutil.copytree(stored / "model", tmp_path / "model")
    options = {"task": "imputation"}
    assert run_job(
        Job(
            files=[toy_text_file],
            output_directory=directory,
            options=options,
            resume=True,
            device="cpu",
        )
    )
    model, expected = svae.load(directory), json.loads((stored / "expected.json").read_text())
    assert model.encode("the red fox eats bread")[0] == pytest.approx(expected["latent"], abs=1e-3)
    fills = model.impute("the cat drinks ___", 3).set_index("text").probability.to_dict()
    assert fills == pytest.approx(expected["fills"], rel=1e-3)


def test_summary_shows_stored_default_preset_as_copier():
    model = svae.load(FORMAT_2 / "model")
    assert model.checkpoint.training["settings"]["preset"] == "default"
    assert model.summary()["Recipe"].startswith("The copier preset")


def test_missing_component_error_names_training_command(toy_model_directory):
    model = svae.load(toy_model_directory)
    with pytest.raises(InputError, match="svae train FILE --task imputation"):
        model.impute("the ___")
    with pytest.raises(InputError, match="svae train FILE --task paraphrase"):
        model.paraphrase("a", "b")


def test_packed_models_share_one_embedding_table(model_directory, toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, model_directory, options={"task": "imputation"})
    train_tiny_model(
        toy_text_file, tmp_path / "ae", options={"kind": "ae"}, words_from=str(model_directory)
    )
    pack_models([model_directory, tmp_path / "ae"], tmp_path / "packed")
    assert len(list((tmp_path / "packed").rglob("vectors.safetensors"))) == 1
    packed, original = svae.load(tmp_path / "packed" / "svae-medium"), svae.load(model_directory)
    np.testing.assert_allclose(packed.encode(TEXTS), original.encode(TEXTS), atol=0.02)
    assert len(packed.impute("the ___ eats bread")) == 5


def test_ship_adds_model_by_name_and_shares_imputer(run_cli, toy_text_file, tmp_path):
    def read_files():
        return {path: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}

    first, run, output_directory = FORMAT_2 / "model", tmp_path / "svae-tight", tmp_path / "packed"
    pack_models([first], output_directory)
    before = read_files()
    train_tiny_model(toy_text_file, run, 1, words_from=str(first))
    assert run_cli("ship", run, "--out", output_directory).code == 0
    assert (
        before.items() < read_files().items()
        and not (output_directory / run.name / "imputer").exists()
    )
    added = svae.load(output_directory / run.name)
    assert added.impute("the ___").equals(
        svae.load(output_directory / "svae-medium").impute("the ___")
    )

    train_tiny_model(toy_text_file, run, 2, words_from=str(first), overwrite=True)
    assert "Add --overwrite" in run_cli("ship", run, "--out", output_directory).err
    assert svae.load(output_directory / run.name).checkpoint.training["steps"] == 1
    assert run_cli("ship", run, "--out", output_directory, "--overwrite").code == 0
    assert svae.load(output_directory / run.name).checkpoint.training["steps"] == 2
    assert (
        "another word table"
        in run_cli("ship", CHECKPOINTS_DIRECTORY / "ae-learned", "--out", output_directory).err
    )


def test_ship_overwrite_preserves_shared_imputer(run_cli, toy_text_file, tmp_path):
    first, output_directory = FORMAT_2 / "model", tmp_path / "packed"
    for name in "svae-tight", "custom":
        train_tiny_model(toy_text_file, tmp_path / name, 1, words_from=str(first))
    pack_models([first, tmp_path / "svae-tight"], output_directory)
    expected = svae.load(output_directory / "svae-tight").impute("the ___")
    assert run_cli("ship", tmp_path / "custom", "--out", output_directory, "--overwrite").code == 0
    assert svae.load(output_directory / "svae-medium").checkpoint.training["steps"] == 1
    for name in "svae-tight", "svae-medium":
        assert svae.load(output_directory / name).impute("the ___").equals(expected)


def test_ship_replaces_shared_imputer_only_with_overwrite_and_one_source(run_cli, tmp_path):
    first, flags = FORMAT_2 / "model", ["--out", tmp_path / "packed"]
    second = shutil.copytree(first, tmp_path / "svae-loose")
    assert "would both ship as imputers/svae" in run_cli("ship", first, second, *flags).err
    assert run_cli("ship", first, *flags).code == 0
    assert "svae already holds a model. Add --overwrite" in run_cli("ship", second, *flags).err
    assert run_cli("ship", second, *flags, "--overwrite").code == 0


def test_documented_replacement_trains_shipped_recipe(tmp_path, monkeypatch):
    text = (ROOT / "docs" / "checkpoints.md").read_text(encoding="utf-8")
    (tmp_path / "data" / "train").mkdir(parents=True)
    (tmp_path / "data" / "train" / "news.txt").touch()
    monkeypatch.chdir(tmp_path)
    jobs = []
    monkeypatch.setattr(svae, "train", lambda *a, **kw: jobs.append(build_job(*a, **kw)))
    exec(re.search(r"<<'END'\n(.*?)\nEND", text, re.DOTALL)[1], {})
    (job,) = jobs
    assert job.options == MODEL_OPTIONS[job.output_directory.name]
    assert job.words_from == "svae" and job.init_from is None


def test_version_0_3_0_layout_loads_by_path(tmp_path):
    """In 0.3.0, `svae/` was a model that held the imputer which `svae-medium` referenced."""
    old = shutil.copytree(FORMAT_2 / "model", tmp_path / "svae")
    (old / "words").rename(tmp_path / "words")
    for path in old / "model.json", old / "imputer" / "model.json":
        metadata = json.loads(path.read_text())
        metadata["words"]["folder"] = f"../{metadata['words']['folder']}"
        path.write_text(json.dumps(metadata))
    original = svae.load(FORMAT_2 / "model")
    sharing = replace(original.checkpoint, shared_imputer="../svae/imputer")
    sharing.save(tmp_path / "svae-medium", "../words")
    for name in "svae", "svae-medium":
        assert svae.load(tmp_path / name).impute("the ___").equals(original.impute("the ___"))
    assert svae.load(old).paraphrase(*TEXTS) == original.paraphrase(*TEXTS)


def test_shipped_files_are_under_70_megabytes():
    assert (
        sum(path.stat().st_size for path in CHECKPOINTS_DIRECTORY.rglob("*") if path.is_file())
        < 70_000_000
    )


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_model_matches_its_name(name):
    model = Checkpoint.load(CHECKPOINTS_DIRECTORY / name)
    assert model.architecture.kind == get_model_kind(name)
    assert model.training["settings"]["preset"] == "learned"
    imputer = (model.directory / model.imputer_path).resolve()
    assert imputer == CHECKPOINTS_DIRECTORY / "imputers" / get_model_kind(name)
    assert load_classifier(model)
