"""Interrupts, failures and overwrites preserve the saved state and user files."""

import errno
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from conftest import TINY_FLAGS, train_tiny_model

import svae
from svae import InputError, storage
from svae.checkpoint.transaction import LOCK_FILE
from svae.errors import TrainingError
from svae.training.run_directory import RunDirectory
from svae.training.trainer import Trainer

STEPS = 120


def get_fingerprint(directory):
    return svae.load(directory).checkpoint.fingerprint


@pytest.fixture(scope="module")
def expected_fingerprint(toy_text_file, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("uninterrupted")
    train_tiny_model(toy_text_file, output_directory, STEPS)
    return get_fingerprint(output_directory)


@pytest.fixture
def add_step_hook(monkeypatch):
    """Return a function that registers a hook to run before a given training step."""

    def add_hook(step_index, hook):
        run_step = Trainer.run_step

        def run_hooked_step(self, progress):
            if self.totals.steps == step_index:
                hook(self)
            return run_step(self, progress)

        monkeypatch.setattr(Trainer, "run_step", run_hooked_step)

    return add_hook


@pytest.fixture
def interrupted_directory(toy_text_file, tmp_path, add_step_hook, monkeypatch):
    add_step_hook(7, lambda _: signal.raise_signal(signal.SIGINT))
    assert train_tiny_model(toy_text_file, tmp_path / "run", STEPS) is False
    monkeypatch.undo()
    return tmp_path / "run"


def test_resume_after_sigint_matches_uninterrupted_run(
    interrupted_directory, toy_text_file, expected_fingerprint, run_cli
):
    with pytest.raises(InputError, match="unfinished run"):
        train_tiny_model(toy_text_file, interrupted_directory, STEPS)
    result = run_cli(
        "train", toy_text_file, "--out", interrupted_directory, "--resume", "--device", "cpu"
    )
    assert "from step 8" in result.err
    assert get_fingerprint(interrupted_directory) == expected_fingerprint
    assert (
        "already finished"
        in run_cli("train", toy_text_file, "--out", interrupted_directory, "--resume").err
    )


def test_resume_without_saved_run_logs_and_starts_new_run(toy_text_file, tmp_path, run_cli):
    command = "train", toy_text_file, "--out", tmp_path, "--steps", 1, "--resume", *TINY_FLAGS
    first = run_cli(*command)
    assert first.code == 0 and f"nothing to resume in {tmp_path}" in first.err
    assert get_fingerprint(tmp_path) and "nothing to resume" not in run_cli(*command).err


def test_resume_after_sigkill_and_sigterm_matches_uninterrupted_run(
    toy_text_file, tmp_path, expected_fingerprint
):
    """The state is saved after every step, so a signal is likely to interrupt a save."""
    flags = "--steps", str(STEPS), "--save-seconds", "0", "--resume", "--device", "cpu", *TINY_FLAGS
    command = [sys.executable, "-m", "svae", "train", toy_text_file, "--out", tmp_path, *flags]
    state = tmp_path / "unfinished-run" / "state.safetensors"

    def get_mtime(path):
        return path.stat().st_mtime_ns if path.exists() else None

    for path, signum, exit_code in (
        (tmp_path / LOCK_FILE, signal.SIGKILL, -9),  # before there are word vectors
        (state, signal.SIGKILL, -9),
        (state, signal.SIGTERM, 130),
        (state, signal.SIGKILL, -9),
    ):
        previous_mtime, process = get_mtime(path), subprocess.Popen(command)
        while get_mtime(path) == previous_mtime and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signum)
        assert process.wait(60) == exit_code
    subprocess.run(command, check=True)
    assert get_fingerprint(tmp_path) == expected_fingerprint
    assert not (tmp_path / "unfinished-run").exists()


def test_non_finite_loss_preserves_last_saved_state(
    toy_text_file, tmp_path, add_step_hook, monkeypatch, expected_fingerprint
):
    add_step_hook(5, lambda trainer: trainer.network.decoder.word_bias.data.fill_(torch.nan))
    with pytest.raises(TrainingError, match=r"finite by step 6.*--rate"):
        train_tiny_model(toy_text_file, tmp_path, STEPS, save_seconds=0)
    monkeypatch.undo()
    train_tiny_model(toy_text_file, tmp_path, STEPS, resume=True)
    assert get_fingerprint(tmp_path) == expected_fingerprint


def test_out_of_memory_error_names_batch_option(toy_text_file, tmp_path, add_step_hook):
    add_step_hook(0, lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TrainingError, match="Lower --batch-tokens"):
        train_tiny_model(toy_text_file, tmp_path)


def test_windows_allocation_error_names_batch_option(toy_text_file, tmp_path, add_step_hook):
    def raise_allocation_error(_):
        raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.")

    add_step_hook(0, raise_allocation_error)
    with pytest.raises(TrainingError, match="Lower --batch-tokens"):
        train_tiny_model(toy_text_file, tmp_path)


@pytest.mark.parametrize(
    ("method", "has_own_state"),
    [("create_run", False), ("save_state", False), ("commit_checkpoint", True)],
)
def test_advice_after_full_disk_completes_overwrite(
    method, has_own_state, interrupted_directory, toy_text_file, run_cli, monkeypatch
):
    """The directory holds the state of a run with other settings, which must not be resumed."""

    def raise_disk_error(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = "train", toy_text_file, "--out", interrupted_directory, "--steps=2", *TINY_FLAGS
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, method, raise_disk_error)
        result = run_cli(*command, "--overwrite")
    assert result.code == 1 and "No space left on device" in result.err
    assert ("with --resume, and without --overwrite" in result.err) == has_own_state
    assert run_cli(*command, "--resume" if has_own_state else "--overwrite").code == 0
    assert svae.load(interrupted_directory).checkpoint.training["steps"] == 2


def test_resume_rejects_changed_data_or_settings(interrupted_directory, toy_text_file, tmp_path):
    state = storage.read_arrays(interrupted_directory / "unfinished-run" / "state.safetensors")[
        "facts"
    ].tobytes()
    with pytest.raises(InputError, match="steps was 120 and is now 121"):
        train_tiny_model(toy_text_file, interrupted_directory, STEPS + 1, resume=True)
    (tmp_path / "other.txt").write_text(toy_text_file.read_text() + "\nOne more.")
    with pytest.raises(InputError, match="training text differs"):
        train_tiny_model(tmp_path / "other.txt", interrupted_directory, STEPS, resume=True)
    assert RunDirectory(interrupted_directory, False).load_state()["facts"].tobytes() == state


def test_overwrite_is_required_and_replaces_model_on_completion(
    toy_model_directory, toy_text_file, tmp_path, add_step_hook
):
    directory = shutil.copytree(toy_model_directory, tmp_path / "model")
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a model"):
        train_tiny_model(toy_text_file, directory)
    add_step_hook(1, lambda _: signal.raise_signal(signal.SIGINT))
    train_tiny_model(toy_text_file, directory, overwrite=True)
    assert get_fingerprint(directory) == get_fingerprint(toy_model_directory)
    train_tiny_model(toy_text_file, directory, resume=True)
    assert get_fingerprint(directory) != get_fingerprint(toy_model_directory)
    assert (directory / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["words", "imputer"])
def test_overwrite_rejects_unmanaged_directory(toy_text_file, tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        train_tiny_model(toy_text_file, tmp_path, overwrite=True)
    assert (tmp_path / name / "mine.txt").exists()


def test_lock_rejects_concurrent_run(toy_text_file, tmp_path):
    with (
        RunDirectory(tmp_path, False).acquire_lock(),
        pytest.raises(InputError, match="Another run"),
    ):
        train_tiny_model(toy_text_file, tmp_path)
