"""Atomic replacement of several files in a locked directory. Other files are not modified.

The change is staged in full, and one rename to `storage.PENDING_DIRECTORY` commits it. Readers then
see it through `storage.resolve_pending_path`. This writer, or the next after a crash, applies it.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from svae.errors import InputError
from svae.storage import ADDED_DIRECTORY, PENDING_DIRECTORY, REMOVED_DIRECTORY

LOCK_FILE, STAGING_DIRECTORY = ".svae-lock", ".svae-staging"


@contextmanager
def lock_directory(directory: Path, timeout: float = 0) -> Iterator[None]:
    """Lock `directory`, waiting up to `timeout` seconds, and recover any pending transaction."""
    if directory.is_file():
        raise InputError(f"{directory} is a file. Give a directory.")
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(timeout=timeout)
    except Timeout:
        raise InputError(
            f"Another run is using {directory}. Wait for it to end, or choose another --out."
        ) from None
    try:
        with lock:
            try:
                recover_transaction(directory)
                yield
            finally:
                # Unlink before release: filelock discards a lock acquired on an unlinked file.
                with suppress(OSError):
                    (directory / LOCK_FILE).unlink()
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()  # only if it is empty


@contextmanager
def replace_files(directory: Path, old_files: Collection[Path] = ()) -> Iterator[Path]:
    """Yield an empty directory, whose files then replace `old_files` in the locked `directory`.

    `old_files` are files that svae wrote, relative to `directory`. No other file is replaced.
    """
    recover_transaction(directory)
    staging = directory / STAGING_DIRECTORY
    (staging / ADDED_DIRECTORY).mkdir(parents=True)
    try:
        yield staging / ADDED_DIRECTORY
        new_files = list_files(staging / ADDED_DIRECTORY)
        check_path_conflicts(directory, new_files, old_files)
        for name in set(old_files).difference(new_files):
            (staging / REMOVED_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / REMOVED_DIRECTORY / name).touch()
        _sync_paths(staging, *staging.rglob("*"))
        staging.rename(directory / PENDING_DIRECTORY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    recover_transaction(directory)


@contextmanager
def create_directory(directory: Path, managed_files: Collection[Path] = ()) -> Iterator[Path]:
    """Run `replace_files` on a new or empty `directory`, or on half-written `managed_files`."""
    old_files = managed_files if (directory / PENDING_DIRECTORY).exists() else ()
    allowed_names = {LOCK_FILE, *(name.parts[0] for name in old_files)}
    with lock_directory(directory):
        if any(path.name not in allowed_names for path in directory.iterdir()):
            raise InputError(f"{directory} is not an empty folder. Delete it or change --out.")
        with replace_files(directory, old_files) as staged:
            yield staged


def recover_transaction(directory: Path) -> None:
    """Apply the committed transaction in `directory` and delete uncommitted files. Idempotent."""
    staging, pending = directory / STAGING_DIRECTORY, directory / PENDING_DIRECTORY
    if staging.exists():
        shutil.rmtree(staging)
    if not pending.exists():
        return
    for path in pending, pending / ADDED_DIRECTORY, pending / REMOVED_DIRECTORY:
        if path.is_symlink():
            raise _make_conflict_error(path)
    _sync_paths(directory)
    for name in list_files(pending / REMOVED_DIRECTORY):
        _unlink_symlinked_parents(directory, name)
        (directory / name).unlink(missing_ok=True)
        for parent in name.parents[:-1]:
            with suppress(OSError):
                (directory / parent).rmdir()  # only if it is empty
    added = list_files(pending / ADDED_DIRECTORY)
    for name in sorted(added, key=_get_commit_order):
        _unlink_symlinked_parents(directory, name)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (pending / ADDED_DIRECTORY / name).replace(directory / name)
    _sync_paths(*{directory / name.parent for name in added})
    shutil.rmtree(pending)


def check_path_conflicts(
    directory: Path, new_files: Iterable[Path], old_files: Collection[Path]
) -> None:
    """Raise `InputError` if writing `new_files` would overwrite anything except `old_files`."""
    for name in new_files:
        path = directory / name
        if os.path.lexists(path) and (name not in old_files or path.is_dir()):
            raise _make_conflict_error(path)
        for parent in name.parents[:-1]:
            path = directory / parent
            is_managed = any(parent in file.parents for file in old_files)
            if path.is_file() or (path.is_symlink() and not is_managed):
                raise _make_conflict_error(path)


def check_paths_unused(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if any of `names` exists in `directory`, except as an empty directory."""
    for path in (directory / name for name in names):
        if path.is_symlink() or path.is_file() or list_files(path):
            raise _make_conflict_error(path)


def list_files(directory: Path) -> list[Path]:
    """List files recursively, relative to `directory`, without following directory symlinks."""
    paths = (Path(root, name) for root, _, names in os.walk(directory) for name in sorted(names))
    return [path.relative_to(directory) for path in paths]


def _unlink_symlinked_parents(directory: Path, name: Path) -> None:
    """Remove each parent of `name` that is a symlink, leaving its target intact."""
    for parent in reversed(name.parents[:-1]):
        if (directory / parent).is_symlink():
            (directory / parent).unlink()


def _get_commit_order(name: Path) -> tuple[bool, int, Path]:
    """Sort JSON files last, since each marks its directory as complete."""
    return name.suffix == ".json", -len(name.parts), name


def _sync_paths(*paths: Path) -> None:
    """Fsync `paths` so that write order survives power loss. Some systems reject directories."""
    for path in paths:
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _make_conflict_error(path: Path) -> InputError:
    return InputError(f"{path} is in the way: svae does not manage it. Move it or change --out.")
