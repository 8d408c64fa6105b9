"""`model.save`, and loading its output from a local server with the Hub's API."""

import hashlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import numpy as np
import pytest
from conftest import FIXTURES_DIRECTORY, make_toy_sentences, train_tiny_model

import svae
from pages.components.config import AppConfig
from svae import InputError
from svae.checkpoint import catalogue
from svae.checkpoint.hub import download_model
from svae.checkpoint.transaction import list_files
from svae.training.recipes.learned import build_untrained_model

OLD_MODEL_DIRECTORY = FIXTURES_DIRECTORY / "format_2" / "model"
TEXTS = ["The red fox eats bread.", "The owl sings songs."]
TERMS = "non-commercial research"
COMMIT = "a" * 40


def assert_same_outputs(actual, expected):
    assert np.array_equal(actual.encode(TEXTS), expected.encode(TEXTS))
    assert np.array_equal(actual.paraphrase(*TEXTS), expected.paraphrase(*TEXTS))
    assert actual.impute("the ___").equals(expected.impute("the ___"))


def test_saved_shipped_model_is_self_contained_and_keeps_terms(default_models, tmp_path):
    model = default_models["svae"]
    model.save(str(tmp_path / "saved"))
    moved = (tmp_path / "saved").rename(tmp_path / "moved")
    assert_same_outputs(svae.load(moved, "cpu"), model)
    assert (moved / "imputer" / "weights.safetensors").is_file()
    card = (moved / "README.md").read_text(encoding="utf-8")
    assert TERMS in card and "Tatoeba" in card and str(model.directory) not in card


def test_card_has_shipped_terms_only_for_derived_models(toy_text_file, tmp_path, monkeypatch):
    """A toy model is the shipped one. Fine-tuning adds a word, so the embedding tables differ."""
    train_tiny_model(toy_text_file, shipped := tmp_path / "svae-medium", 1)
    svae.load(shipped).save(tmp_path / "independent")
    assert TERMS not in (tmp_path / "independent" / "README.md").read_text(encoding="utf-8")
    monkeypatch.setattr(catalogue, "CHECKPOINTS_DIRECTORY", tmp_path)
    (text := tmp_path / "new.txt").write_text("\n".join(make_toy_sentences(40) + ["a yak"] * 9))
    train_tiny_model(text, tmp_path / "child", 1, init_from=str(shipped))
    train_tiny_model(text, tmp_path / "grandchild", 1, init_from=str(tmp_path / "child"))
    svae.load(tmp_path / "grandchild").save(tmp_path / "derived")
    card = (tmp_path / "derived" / "README.md").read_text(encoding="utf-8")
    assert TERMS in card and "Fine-tuned from child" in card


def test_save_preserves_user_files_and_rejects_invalid_models(tmp_path, toy_model_directory):
    model = svae.load(shutil.copytree(OLD_MODEL_DIRECTORY, tmp_path / "source"))
    (output := tmp_path / "output").mkdir()
    (output / "README.md").write_text("mine")
    for path, message in (output, "contains README.md"), (output / "README.md", "is a file"):
        with pytest.raises(InputError, match=message):
            model.save(path)
    assert [path.read_text() for path in output.iterdir()] == ["mine"]
    (output / "README.md").rename(output / ".gitattributes")
    model.save(output)
    assert (output / ".gitattributes").read_text() == "mine"
    assert_same_outputs(svae.load(output), model)

    with pytest.raises(InputError, match="untrained"):
        build_untrained_model(model).save(tmp_path / "new")
    shutil.copytree(toy_model_directory, model.directory, dirs_exist_ok=True)
    with pytest.raises(InputError, match="replaced after it was loaded"):
        model.save(tmp_path / "new")
    assert not (tmp_path / "new").exists()


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.root`/USER/REPOSITORY at the revision `main`, unless `server.is_down`."""

    def do_GET(self):
        path = urlparse(self.path).path.removeprefix("/api/models")
        _, user, name, action, revision, *file = [*path.split("/"), "", "", ""]
        directory = self.server.root / user / name
        if self.server.is_down:
            self.send_content(403)
        elif not directory.is_dir():
            self.send_content(404, **{"X-Error-Code": "RepoNotFound"})
        elif revision not in ("", "main", COMMIT):
            self.send_content(404, **{"X-Error-Code": "RevisionNotFound"})
        elif action == "resolve":
            content = directory.joinpath(*file).read_bytes()
            self.send_content(200, content, ETag=hashlib.sha1(content).hexdigest())
        elif action == "tree":
            contents = {p.as_posix(): (directory / p).read_bytes() for p in list_files(directory)}
            entries = [
                {"type": "file", "path": p, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for p, c in contents.items()
            ]
            self.send_content(200, json.dumps(entries).encode())
        else:
            self.send_content(200, json.dumps({"id": f"{user}/{name}", "sha": COMMIT}).encode())

    def do_HEAD(self):
        self.do_GET()

    def send_content(self, status, content=b"", **headers):
        self.send_response(status)
        headers |= {"Content-Length": len(content), "X-Repo-Commit": COMMIT}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    """Start a server on loopback, and make it the only endpoint of `huggingface_hub`."""
    from huggingface_hub import constants

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.is_down = tmp_path / "hub", False
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
    download_model.cache_clear()


def test_load_downloads_and_caches_hub_model(hub_server, run_cli, monkeypatch):
    model = svae.load(OLD_MODEL_DIRECTORY)
    model.save(hub_server.root / "user" / "model")
    (hub_server.root / "user" / "model" / "script.py").touch()
    downloaded = svae.load("hf://user/model")
    assert_same_outputs(downloaded, model)
    assert not (downloaded.directory / "script.py").exists()
    result = run_cli("reconstruct", "-", "--model", "hf://user/model@main", stdin=TEXTS[0])
    assert result.code == 0 and model.reconstruct(TEXTS[0])[0] in result.out

    configs = []
    monkeypatch.setattr(AppConfig, "set_current", lambda config: configs.append(config))
    monkeypatch.setattr("streamlit.web.cli.main", lambda arguments: None)
    assert run_cli("app", "--model", "hf://user/model", "--no-shipped").code == 0
    assert configs[0].get_sources("medium") == {"model": "hf://user/model"}

    hub_server.is_down = True
    download_model.cache_clear()
    assert svae.load("hf://user/model").directory == downloaded.directory


def test_load_reports_hub_errors(hub_server, monkeypatch):
    (hub_server.root / "user" / "other").mkdir(parents=True)
    (hub_server.root / "user" / "other" / "config.json").touch()
    for address, message in (
        ("hf://user/missing", "no repository user/missing"),
        ("hf://user/other@v2", "no revision v2"),
        ("hf://user/other", "not an svae model"),
        ("hf://user", "not of the form"),
        ("hf://user/a..b", "Cannot download"),
    ):
        with pytest.raises(InputError, match=message):
            svae.load(address)
    hub_server.is_down = True
    with pytest.raises(InputError, match=r"Cannot download hf://user/model: .*403"):
        svae.load("hf://user/model")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="needs the hub extra"):
        svae.load("hf://user/model")
