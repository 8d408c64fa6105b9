"""Without gensim, only the features that need it fail, and each names the install command."""

import subprocess
import sys

import pytest

from svae import InputError
from svae.files.examples import load_lee_sentences
from svae.files.word_vectors import read_vectors
from svae.text.corpus import Corpus
from svae.text.embeddings import train_skip_gram
from svae.text.install_gensim import INSTALL_COMMAND, patch_source


@pytest.mark.parametrize(
    "use_gensim",
    [
        lambda path: load_lee_sentences(),
        lambda path: read_vectors(path, ["cat"]),
        lambda path: train_skip_gram(Corpus.from_sentences([["cat"]])),
    ],
)
def test_missing_gensim_gives_one_line_with_install_command(monkeypatch, tmp_path, use_gensim):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(InputError) as raised:
        use_gensim(tmp_path)
    assert str(raised.value).endswith(INSTALL_COMMAND) and "\n" not in str(raised.value)


def test_install_command_does_nothing_if_gensim_is_installed():
    command = [sys.executable, *INSTALL_COMMAND.split()[1:]]
    assert subprocess.check_output(command, stderr=subprocess.STDOUT) == b""


def test_patch_deletes_generated_sources_and_adds_missing_module(tmp_path):
    (directory := tmp_path / "gensim" / "similarities").mkdir(parents=True)
    for name in "fastss.c", "inner.cpp", "inner.pyx", "voidptr.h":
        (directory / name).touch()
    patch_source(tmp_path)
    assert {path.name for path in directory.iterdir()} == {"fastss.pyx", "inner.pyx", "voidptr.h"}
