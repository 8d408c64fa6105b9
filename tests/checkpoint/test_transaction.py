"""A directory always holds one complete model, and only managed files are deleted."""

import errno
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import FIXTURES_DIRECTORY, train_tiny_model
from filelock import FileLock, Timeout

import svae
from svae import InputError, storage
from svae.checkpoint.format import CLASSIFIER_FILE, Checkpoint, load_classifier
from svae.checkpoint.transaction import LOCK_FILE, list_files, lock_directory
from svae.errors import TrainingError
from svae.progress import Reporter
from svae.release.pack import pack_models
from svae.release.rebuild import install_checkpoints
from svae.text.embeddings import EmbeddingTable
from svae.training import paraphrase, run
from svae.training.prepare import prepare_corpus
from svae.training.run_directory import RunDirectory

FORMAT_2 = FIXTURES_DIRECTORY / "format_2"
PREPARED = FORMAT_2 / "prepared"
SMALL_OPTIONS = {"hidden_size": 4, "latent_size": 4}
IMPUTER_OPTIONS = SMALL_OPTIONS | {"task": "imputation"}
UNMANAGED_FILES = [
    "notes.txt",
    "words/corpus.txt",
    "imputer/deep/log.json",
    "unfinished-run/words/a.txt",
]


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def model_directory(tmp_path):
    """Return a copy of a checkpoint that has an imputer and a classifier."""
    return shutil.copytree(FORMAT_2 / "model", tmp_path / "model")


@pytest.fixture(params=["kill", "full disk"])
def iterate_failures(request, tmp_path):
    """Run `action` on copies of a directory, injecting a failure at each file operation in turn.

    After a simulated kill, every later operation also fails, so no cleanup runs.
    """
    is_kill = request.param == "kill"

    def run_with_failure(action, directory, failure_index):
        call_count = 0

        def inject_failure(original):
            def call_or_fail(*arguments, **options):
                nonlocal call_count
                call_count += 1
                if is_kill and call_count >= failure_index:
                    raise SimulatedKill
                if call_count == failure_index:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return original(*arguments, **options)

            return call_or_fail

        with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill, OSError, TrainingError):
            patch.setattr(os, "fsync", lambda file: None)  # for speed
            for name in "mkdir", "rename", "replace", "unlink", "rmdir", "fsync", "utime":
                patch.setattr(os, name, inject_failure(getattr(os, name)))
            action(directory)
        return call_count >= failure_index

    def iterate_directories(source, action):
        for failure_index in itertools.count(1):
            directory = shutil.copytree(source, tmp_path / "trial", symlinks=True)
            if not run_with_failure(action, directory, failure_index):
                assert failure_index > 20
                return
            yield directory
            shutil.rmtree(directory)

    return iterate_directories


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in list_files(directory)}


def write_unmanaged_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text('{"name": "mine"}')


def read_fingerprints(directory):
    """Return the model's and the imputer's fingerprints, and whether a classifier loads."""
    checkpoint = Checkpoint.load(directory)
    imputer = storage.resolve_pending_path(directory / "imputer/model.json").exists()
    classifier = storage.resolve_pending_path(directory / CLASSIFIER_FILE).exists() and bool(
        load_classifier(checkpoint)
    )
    return (
        checkpoint.fingerprint,
        imputer and Checkpoint.load(directory / "imputer").fingerprint,
        classifier,
    )


def train_other_model(directory):
    """Train a model with a different embedding table."""
    train_tiny_model(PREPARED, directory, 1, SMALL_OPTIONS | {"min_count": 100})
    return Checkpoint.load(directory)


@pytest.mark.parametrize("for_imputer", [False, True])
def test_commit_is_atomic_under_any_file_failure(
    model_directory, tmp_path, iterate_failures, for_imputer
):
    shared = (model_directory / "words").rename(tmp_path / "shared")
    (model_directory / "words").symlink_to(shared)
    write_unmanaged_files(model_directory, "notes.txt", "imputer/notes.txt")
    old, shared_files = read_fingerprints(model_directory), read_files(shared)
    if for_imputer:
        trained = Checkpoint.load(model_directory)
        new = old[0], trained.fingerprint, True
    else:
        trained = train_other_model(tmp_path / "other")
        new = trained.fingerprint, False, False
        assert trained.embeddings.fingerprint != EmbeddingTable.load(shared).fingerprint
    RunDirectory(model_directory, for_imputer).create_run(
        {"settings": {}, "data": {}}, trained.embeddings
    )

    def commit_model(directory):
        with RunDirectory(directory, for_imputer).acquire_lock():
            RunDirectory(directory, for_imputer).commit_checkpoint(trained)

    observed = set()
    for directory in iterate_failures(model_directory, commit_model):
        before = read_files(directory)
        observed.add(actual := read_fingerprints(directory))
        assert read_files(directory) == before  # reading modifies nothing
        with lock_directory(directory):
            assert RunDirectory(directory, for_imputer).has_run == (actual == old)
        assert read_fingerprints(directory) == actual and not list(directory.rglob(".*"))
        assert len(list(directory.rglob("notes.txt"))) == 2 and read_files(shared) == shared_files
    assert observed == {old, new}


def test_run_resumes_after_any_file_failure(tmp_path, iterate_failures):
    def resume_run(directory):
        return train_tiny_model(PREPARED, directory, 1, SMALL_OPTIONS, resume=True)

    resume_run(tmp_path / "reference")
    (tmp_path / "empty").mkdir()
    for directory in iterate_failures(tmp_path / "empty", resume_run):
        assert resume_run(directory) and read_fingerprints(directory) == read_fingerprints(
            tmp_path / "reference"
        )
        assert set(list_files(directory)) - {Path(LOCK_FILE)} == set(
            list_files(tmp_path / "reference")
        )


def test_rebuild_is_atomic_under_any_file_failure(model_directory, tmp_path, iterate_failures):
    train_other_model(tmp_path / "other")
    train_tiny_model(PREPARED, tmp_path / "other", 1, IMPUTER_OPTIONS)
    for name, source in ("old", model_directory), ("new", tmp_path / "other"):
        pack_models([source], tmp_path / name)
        for file in "maps.json", "results.json":
            storage.write_json(tmp_path / name / file, {"of": name})
    write_unmanaged_files(tmp_path / "old", "README.md", "words/mine.txt", "imputers/svae/mine.txt")

    def read_state(directory):
        networks = (
            read_fingerprints(directory / path) for path in ("svae-medium", "imputers/svae")
        )
        return *networks, storage.read_json(directory / "results.json")["of"]

    observed = set()
    for directory in iterate_failures(
        tmp_path / "old", lambda directory: install_checkpoints(tmp_path / "new", directory)
    ):
        observed.add(read_state(directory))
        install_checkpoints(tmp_path / "new", directory)
        assert read_state(directory) == read_state(tmp_path / "new")
        assert len(list_files(directory)) == len(list_files(tmp_path / "new")) + 3
    assert observed == {read_state(tmp_path / "old"), read_state(tmp_path / "new")}


def test_rebuild_rejects_unmanaged_files_with_managed_names(tmp_path):
    write_unmanaged_files(
        tmp_path / "out",
        "maps.json",
        "results.json",
        "words/vocabulary.json",
        "ae-learned/model.json",
    )
    with pytest.raises(InputError, match="in the way"):
        install_checkpoints(tmp_path / "packed", tmp_path / "out")
    assert len(list_files(tmp_path / "out")) == 4


def test_failed_prepare_can_be_retried(toy_text_file, tmp_path, iterate_failures, monkeypatch):
    embeddings = EmbeddingTable.load(PREPARED / "words")
    monkeypatch.setattr("svae.training.prepare.learn_embeddings", lambda *_: embeddings)

    def run_prepare(directory):
        prepare_corpus([toy_text_file], directory, Reporter(quiet=True), hold_out=5)

    run_prepare(reference := tmp_path / "reference")
    (tmp_path / "empty").mkdir()
    for directory in iterate_failures(tmp_path / "empty", run_prepare):
        if (
            not (directory / "corpus.json").exists()
            or (directory / storage.PENDING_DIRECTORY).exists()
        ):
            run_prepare(directory)
        (directory / LOCK_FILE).unlink(missing_ok=True)
        assert read_files(directory) == read_files(reference)
    with pytest.raises(InputError, match="not an empty folder"):
        run_prepare(reference)


def test_load_during_commit_returns_new_model(model_directory, tmp_path, monkeypatch):
    trained, read = train_other_model(tmp_path / "other"), storage.read_arrays

    def commit_then_read(path):
        monkeypatch.undo()
        RunDirectory(model_directory, False).commit_checkpoint(trained)
        return read(path)

    monkeypatch.setattr(storage, "read_arrays", commit_then_read)
    assert Checkpoint.load(model_directory).fingerprint == trained.fingerprint


@pytest.mark.parametrize("flag", ["overwrite", "resume"])
@pytest.mark.parametrize(
    "name", ["model.json", "log.json", "unfinished-run/run.json", *UNMANAGED_FILES[1:]]
)
def test_training_rejects_unmanaged_directory(tmp_path, name, flag):
    write_unmanaged_files(tmp_path, name)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=name.split("/")[0]):
        train_tiny_model(PREPARED, tmp_path, **{flag: True})
    assert read_files(tmp_path) == before


def test_overwrite_preserves_nested_unmanaged_files(model_directory):
    write_unmanaged_files(model_directory, *UNMANAGED_FILES, ".lock")
    trained = train_tiny_model(PREPARED, model_directory, 1, SMALL_OPTIONS, overwrite=True)
    managed = (
        "model.json log.json weights.safetensors words/vocabulary.json words/vectors.safetensors"
    )
    assert trained and set(list_files(model_directory)) == set(
        map(Path, [*managed.split(), *UNMANAGED_FILES, ".lock"])
    )
    assert all(
        "mine" in (model_directory / name).read_text() for name in [*UNMANAGED_FILES, ".lock"]
    )


def test_commit_rejects_file_created_during_run(tmp_path):
    directory = shutil.copytree(FORMAT_2 / "stopped", tmp_path / "run")
    write_unmanaged_files(directory, "log.json")
    job = run.Job(files=[PREPARED], output_directory=directory, resume=True, device="cpu")
    with pytest.raises(InputError, match=r"log\.json is in the way"):
        run.run_job(job)
    (directory / "log.json").rename(directory / "mine.json")
    assert run.run_job(job) and "mine" in (directory / "mine.json").read_text()


@pytest.mark.parametrize("name", ["words", "imputer", "model.json", CLASSIFIER_FILE])
def test_overwrite_preserves_symlink_target(model_directory, tmp_path, name):
    (target := tmp_path / "target").mkdir()
    (model_directory / name).symlink_to((model_directory / name).rename(target / name))
    before, old = read_files(target), Checkpoint.load(model_directory).fingerprint
    train_tiny_model(PREPARED, model_directory, 1, SMALL_OPTIONS, overwrite=True)
    assert read_files(target) == before and Checkpoint.load(model_directory).fingerprint != old


@pytest.mark.parametrize(
    "name, options", [("imputer", IMPUTER_OPTIONS), ("unfinished-run", SMALL_OPTIONS)]
)
def test_training_rejects_symlinked_output_directory(model_directory, tmp_path, name, options):
    (model_directory / name).symlink_to(
        target := (model_directory / "imputer").rename(tmp_path / "target")
    )
    before = read_files(target)
    with pytest.raises(InputError, match=f"{name} is a link"):
        train_tiny_model(PREPARED, model_directory, 1, options, overwrite=True)
    assert read_files(target) == before


@pytest.mark.parametrize("task", ["imputation", "paraphrase"])
def test_model_is_locked_before_dependent_run_reads_it(model_directory, monkeypatch, task):
    def overwrite_model(directory):
        monkeypatch.undo()
        train_tiny_model(PREPARED, model_directory, 1, SMALL_OPTIONS, overwrite=True)

    before = read_files(model_directory)
    monkeypatch.setattr(Checkpoint, "load", overwrite_model)
    with pytest.raises(InputError, match="Another run"):
        if task == "imputation":
            train_tiny_model(PREPARED, model_directory, 1, IMPUTER_OPTIONS, overwrite=True)
        else:
            paraphrase.add_classifier(model_directory, Path("unread.tsv"), overwrite=True)
    assert read_files(model_directory) == before and svae.load(model_directory)


def test_lock_on_unlinked_file_is_not_acquired(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    first, third, flock = lock_directory(tmp_path), lock_directory(tmp_path), fcntl.flock

    def acquire_late(*arguments):
        monkeypatch.undo()
        first.__exit__(None, None, None)
        third.__enter__()
        flock(*arguments)

    first.__enter__()
    monkeypatch.setattr(fcntl, "flock", acquire_late)
    with pytest.raises(InputError, match="Another run"), lock_directory(tmp_path):
        pass
    third.__exit__(None, None, None)


def test_lock_file_is_unlinked_before_release(tmp_path, monkeypatch):
    def assert_locked_and_unlink(path):
        with pytest.raises(Timeout):
            FileLock(path).acquire(timeout=0)
        os.remove(path)  # noqa: PTH107

    with lock_directory(tmp_path):
        monkeypatch.setattr(Path, "unlink", assert_locked_and_unlink)
    assert not list_files(tmp_path)
