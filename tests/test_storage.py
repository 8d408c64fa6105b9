"""Atomic writes of single files."""

import numpy as np

from svae import storage
from svae.files.latents import write_latents


def test_concurrent_writers_each_commit_their_own_rows(tmp_path):
    path = tmp_path / "latents.npy"

    def generate_rows():
        yield np.ones(2)
        write_latents(path, np.zeros((3, 2)), (3, 2))
        assert np.load(path).tolist() == [[0, 0]] * 3
        yield np.ones(2)

    write_latents(path, generate_rows(), (2, 2))
    assert np.load(path).tolist() == [[1, 1]] * 2
    assert list(tmp_path.iterdir()) == [path]


def test_list_partial_paths_matches_only_temporary_files_of_the_path(tmp_path):
    path = tmp_path / "state"
    (tmp_path / ".state.mine.partial").touch()
    with storage.open_atomic(path) as file, storage.open_atomic(tmp_path / ("x" * 255)):
        assert list(map(str, storage.list_partial_paths(path))) == [file.name]
    assert not storage.list_partial_paths(path)
