import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import chain

import pytest
from conftest import TINY_OPTIONS, make_toy_sentences, train_tiny_model
from page_helpers import open_page

import svae
from svae import storage
from svae.analysis.projection import compute_pca
from svae.checkpoint.catalogue import ALIASES, MODEL_SETS, SHIPPED_MODELS
from svae.checkpoint.format import Checkpoint
from svae.checkpoint.transaction import lock_directory
from svae.experiments import paper, paraphrase, similarity
from svae.experiments.paper import TEST_SET_NAMES
from svae.files.examples import load_example_sentences
from svae.paths import CHECKPOINTS_DIRECTORY, ROOT
from svae.release import documents
from svae.release.measure import EXPERIMENTS, TUNING_LINE_COUNT
from svae.release.pack import pack_models
from svae.release.results import (
    SECTIONS,
    Results,
    build_claim_margins,
    build_paper_comparison,
    build_probe_frame,
    build_table,
    list_findings,
)
from svae.release.schedule import MODEL_OPTIONS
from svae.release.store import BASELINES_KEY, get_seed_key, store_entry
from svae.training.run import run_job

TINY_SIZES = {name: value for name, value in TINY_OPTIONS.items() if name != "preset"}


@pytest.fixture
def data_directory(toy_text_file, pairs_file, tmp_path):
    data_directory = tmp_path / "data"
    for part in "test", "train", "pairs":
        (data_directory / part).mkdir(parents=True)
    shutil.copy(toy_text_file, data_directory / "train")
    text = "\n".join(" ".join(make_toy_sentences(count, count)) for count in (1, 1, 2, 3, 4))
    (data_directory / "valid.txt").write_text(text)
    for name in TEST_SET_NAMES:
        skipped = "\n" * TUNING_LINE_COUNT if name == "news-crawl" else ""
        (data_directory / "test" / f"{name}.txt").write_text(skipped + text)
    for name in "stsb-en-dev.csv", "stsb-en-test.csv":
        shutil.copy(pairs_file, data_directory / "pairs" / name)
    for part in "train", "test":
        shutil.copy(pairs_file, data_directory / "pairs" / f"msr_paraphrase_{part}.txt")
    return data_directory


@pytest.fixture
def reduced_workload(monkeypatch):
    def train_small(job, quiet):
        return run_job(replace(job, options=job.options | TINY_SIZES), quiet)

    for name, value in {
        "release.rebuild.run_job": train_small,
        "release.schedule.SEEDS": (1,),
        "experiments.directions.DIRECTION_PAIR_COUNT": 1,
        "experiments.report.RESAMPLE_COUNT": 10,
        "experiments.attention.SENTENCE_COUNT": 2,
        "release.measure.PROBE_SIZE": 50,
        "training.paraphrase.EPOCHS": 1,
        "analysis.projection.compute_umap": compute_pca,  # UMAP takes a minute to start
        "analysis.projection.EXAMPLE_SETS": {"": lambda: load_example_sentences()[:20]},
    }.items():
        monkeypatch.setattr(f"svae.{name}", value)


def test_rebuild_creates_all_checkpoints_and_documented_results(
    run_cli, data_directory, tmp_path, reduced_workload
):
    output_directory = shutil.copytree(CHECKPOINTS_DIRECTORY, tmp_path / "checkpoints")
    work_directory = tmp_path / "work"
    flags = "--out", output_directory, "--work", work_directory, "--scale", 0
    assert run_cli("rebuild", data_directory, *flags).code == 0

    def list_paths(directory):
        return {path.relative_to(directory) for path in directory.rglob("*")}

    assert len(svae.load(output_directory / "ae-learned").vocabulary) < 40
    for name in SHIPPED_MODELS:
        training = Checkpoint.load(output_directory / name).training
        expected = MODEL_OPTIONS[name] | TINY_SIZES | {"steps": 1}
        assert expected.items() <= training["settings"].items()
        assert training["data"]["init_from"] is None
    results = Results.read(output_directory)
    assert {name for entries in results.measured.values() for name in entries} == set(EXPERIMENTS)
    assert results.seeds == ["1"]
    for name in chain(*SECTIONS.values()):
        assert not build_table(results, name, "medium").frame.empty, name
    probes = build_probe_frame(results, MODEL_SETS["medium"])
    assert {"AE", "VAE", "SVAE", "SVAE, untrained", "TF-IDF"} <= set(probes.features)
    assert build_paper_comparison(results, "medium").notna().all(axis=None)
    headline = documents.build_headline(results).set_index("Model")
    assert (headline.loc[["SVAE, medium", "SVAE, additive", "SVAE, untrained"]] != "").all(
        axis=None
    )
    assert headline.at["Weighted mean of word vectors", "Same topic, %"]

    (tmp_path / "docs").mkdir()
    for name in documents.DOCUMENTS:
        shutil.copy(ROOT / name, tmp_path / name)
    assert run_cli("tables", "--root", tmp_path).out.count("Rewrote") == len(documents.DOCUMENTS)
    texts = [(tmp_path / name).read_text(encoding="utf-8") for name in documents.DOCUMENTS]
    assert documents.NOT_MEASURED not in "".join(texts) and not documents.find_outdated(tmp_path)

    (data_directory / "train" / "more.txt").write_text("Another sentence.")
    assert "other training text" in run_cli("rebuild", data_directory, *flags).err
    assert list_paths(output_directory) == list_paths(CHECKPOINTS_DIRECTORY)


def test_rebuild_rejects_missing_data_and_unmanaged_files_before_training(
    run_cli, data_directory, tmp_path
):
    (tmp_path / "svae-medium").mkdir()
    (tmp_path / "results.json").write_text("unmanaged content")
    flags = "--out", tmp_path, "--work", tmp_path / "work"
    assert "results.json is in the way" in run_cli("rebuild", data_directory, *flags).err
    (data_directory / "test" / "ted.txt").unlink()
    assert "ted.txt is missing" in run_cli("rebuild", data_directory, *flags).err
    assert not (tmp_path / "work").exists()


def test_measure_and_maps_recompute_only_stale_entries(
    run_cli,
    toy_model_directory,
    toy_text_file,
    data_directory,
    tmp_path,
    reduced_workload,
    monkeypatch,
):
    def ship_model(name, seed):
        options = {"kind": name, "seed": seed}
        train_tiny_model(
            toy_text_file,
            tmp_path / name,
            1,
            options,
            words_from=str(toy_model_directory),
            overwrite=True,
        )
        pack_models([tmp_path / name], output_directory, overwrite=True)

    def run_measure(*flags):
        stderr = run_cli(
            "measure", data_directory, "--folder", output_directory, "--only=latent", *flags
        ).err
        return [name for name in ("ae", "vae") if f"Measured latent of {ALIASES[name]}." in stderr]

    def run_maps():
        calls = []
        monkeypatch.setattr(
            "svae.analysis.projection.compute_umap", lambda z: calls.append(z) or compute_pca(z)
        )
        assert run_cli("maps", "--folder", output_directory).code == 0
        return len(calls), len(storage.read_json(output_directory / "maps.json")["points"])

    output_directory = tmp_path / "packed"
    ship_model("ae", 0)
    ship_model("vae", 0)
    assert run_measure("--model=vae-medium") == ["vae"]
    assert [run_measure(), run_measure()] == [["ae"], []]
    assert [run_maps(), run_maps()] == [(2, 2), (0, 2)]

    ship_model("vae", 1)
    assert [
        row["model"]
        for row in Results.read(output_directory).get_rows("latent", "health", MODEL_SETS["medium"])
    ] == ["ae-learned"]
    assert (run_measure(), run_maps()) == (["vae"], (1, 2))
    assert run_measure("--again") == ["ae", "vae"]
    (data_directory / "valid.txt").write_text("Other text.")
    assert run_measure() == ["ae", "vae"]
    for name, value in ("release.measure.LATENT_SIZE", 2), ("experiments.latent.METHOD", "New."):
        monkeypatch.setattr(f"svae.{name}", value)
        assert [run_measure(), run_measure()] == [["ae", "vae"], []]
    results = Results.read(output_directory)
    assert results.get_value("ae-learned", "latent", "health", "sentences") == 2

    legacy_entry = results.get_entry("vae-medium", "latent")
    del legacy_entry["parameters"]  # version 0.3.0 did not store this key
    store_entry(output_directory, "vae-medium", "latent", legacy_entry)
    assert Results.read(output_directory).get_entry("vae-medium", "latent") == legacy_entry
    assert run_measure() == ["vae"]


def test_measure_rejects_invalid_options(run_cli, toy_model_directory, data_directory, tmp_path):
    pack_models([toy_model_directory], output_directory := tmp_path / "packed")
    shutil.copytree(toy_model_directory, tmp_path / "seeds" / "1" / "svae")
    for flags, message in (
        (["--model=vae-medium"], "has no vae-medium"),
        (["--only=speed"], "Unknown experiment speed"),
        (["--seeds", data_directory], "no finished run"),
        (["--seeds", tmp_path / "seeds"], "not trained with --preset learned"),
    ):
        result = run_cli("measure", data_directory, "--folder", output_directory, *flags)
        assert message in result.err
    assert not (output_directory / "results.json").exists()


def test_store_entry_waits_for_directory_lock(tmp_path):
    with ThreadPoolExecutor() as pool:
        with lock_directory(tmp_path):
            future = pool.submit(store_entry, tmp_path, "ae", "latent", make_entry("health", kl=1))
            assert wait([future], timeout=0.2).not_done
        future.result()
    assert Results.read(tmp_path).get_value("ae", "latent", "health", "kl") == 1


def make_entry(table, **row):
    return {"method": "", "fingerprints": {}, "tables": {table: [row]}}


def test_headline_marks_cell_with_different_sample_size():
    sizes = {"vae-medium": 500, "svae-medium": 500, "untrained svae": 30}
    measured = {
        name: {"posterior_mean": make_entry("scores", model=name, sentences=size, bleu=9.0, kl=1.0)}
        for name, size in sizes.items()
    }
    column = documents.build_headline(Results(measured)).set_index("Model")["BLEU, news"]
    labels = ["SVAE, medium", "SVAE, untrained", "Sample size, n"]
    assert list(column[labels]) == ["9.0", "9.0 (n = 30)", "500"]


def make_short_runs(**bleu):
    """Build the results of three seeds from `bleu` by kind. Only the VAE varies by seed."""
    return {
        get_seed_key(str(seed), kind): {
            "reconstruction": make_entry("scores", bleu=score + 0.1 * seed * (kind == "vae"))
        }
        for seed in range(3)
        for kind, score in bleu.items()
    }


@pytest.mark.parametrize("error, expected", [(20.0, "could not reproduce"), (5.0, "we reproduced")])
def test_list_findings_reflects_stored_results(error, expected):
    measured = make_short_runs(ae=30, vae=20, svae=25)
    measured["svae-loose"] = {"paraphrase": make_entry("classifier", setup="paper", error=error)}
    measured[BASELINES_KEY] = {
        "rarity": make_entry("classifier", input=paraphrase.RARITY_COUNTS, error=6.0)
    }
    held, failed, paraphrases = list_findings(Results(measured))
    assert held.startswith("**What held") and held.endswith(f": “{paper.CLAIMS[0].text}”.")
    assert failed.startswith("**What did not hold.**") and paper.CLAIMS[1].text in failed
    assert expected in paraphrases and ("6.0%" in paraphrases) == (error > 6)


def test_list_findings_reports_no_difference_and_unjudged_claims():
    held, no_difference = list_findings(Results(make_short_runs(ae=20, vae=20, svae=20)))
    assert "none of the paper's claims" in held and no_difference.startswith("**No difference")
    (finding,) = list_findings(Results(make_short_runs(ae=20, vae=2, svae=20)))
    assert finding.startswith("**No claim is judged")


def test_build_claim_margins_gives_intervals_and_nan_where_unmeasured():
    margins = build_claim_margins(Results(make_short_runs(ae=30, vae=20, svae=25)), "medium")
    expected = [4.9, 4.9 - 0.4303 / 3**0.5, 4.9 + 0.4303 / 3**0.5]
    assert margins.loc[0, ["margin", "low", "high"]].tolist() == pytest.approx(expected, abs=1e-3)
    assert margins.shipped.isna().all() and len(margins) == len(paper.CLAIMS)
    assert build_probe_frame(Results({}), MODEL_SETS["medium"]).empty


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_stored_results_match_shipped_weights(name):
    stored = Results.read().get_value(name, "similarity", "triplets", "prefers_meaning")
    remeasured = similarity.score_triplets(svae.load(name, "cpu").with_closed_vocabulary().encode)[
        "prefers_meaning"
    ]
    assert remeasured == pytest.approx(stored, abs=0.5)


def test_results_page_downloads_have_unique_names():
    sections = "Claims", "Reconstruction", "Generation", "Imputation", "Paraphrase", "Similarity"
    pages = (open_page("results", section=section) for section in (*sections, "Latent"))
    keys = [button.key or "" for page in pages for button in page.button]
    files = [key.split()[0] for key in keys if ".csv " in key]
    assert "reconstruction-medium.csv" in files and len(set(files)) == len(files)


def test_documents_match_stored_results():
    assert not list(documents.find_outdated(ROOT)), "Run: svae tables"
