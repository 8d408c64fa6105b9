"""Tests of data set downloads, against a mock server on loopback. No real URL is requested."""

import hashlib
import shutil
import ssl
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import pytest

from svae.files import downloads

CONTENT = b"One sentence.\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    root = tmp_path / "site"
    (root / "inner").mkdir(parents=True)
    for path in root / "news.txt", root / "inner" / "dev.tsv":
        path.write_bytes(CONTENT)
    shutil.make_archive(root / "pairs", "zip", root / "inner")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"
    sources = {
        "mrpc": {f"{base}/news.txt": hashlib.sha256(CONTENT).hexdigest()},
        "stsb": {f"{base}/pairs.zip": None},
        "news2013": {f"{base}/news.txt": "0" * 64},
        "news2014": {f"{base}/absent.txt": None},
    }
    monkeypatch.setattr(downloads, "SOURCES", sources)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def close_server():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(root=root, base=base, close=close_server, cache=tmp_path / "cache")
    close_server()


def test_download_is_verified_and_cached(run_cli, site):
    first = run_cli("download", "mrpc", "--out", site.cache)
    assert Path(first.out.strip()).read_bytes() == CONTENT and "100%" in first.err
    site.close()
    assert run_cli("download", "mrpc", "--out", site.cache).out == first.out


def test_download_extracts_archive(run_cli, site):
    path = Path(run_cli("download", "stsb", "--out", site.cache).out.strip())
    assert (path.name, path.read_bytes()) == ("dev.tsv", CONTENT)


@pytest.mark.parametrize("name, cause", [("news2013", "checksum"), ("news2014", "404")])
def test_failed_download_leaves_no_file(run_cli, site, name, cause):
    result = run_cli("download", name, "--out", site.cache)
    assert result.code == 1 and cause in result.err and not list(site.cache.iterdir())


def test_download_reports_unreachable_server(run_cli, site):
    site.close()
    result = run_cli("download", "mrpc", "--out", site.cache)
    assert result.code == 1 and "Check that you are online" in result.err


def test_sources_use_https_and_existing_test_sets():
    from sacrebleu.dataset import DATASETS

    sets = [DATASETS[name] for names in downloads.SACREBLEU_SETS.values() for name in names]
    assert all("de-en" in dataset.langpairs for dataset in sets)
    for urls in *downloads.SOURCES.values(), *(dataset.data for dataset in sets):
        assert all(url.startswith("https://") for url in urls)


@pytest.fixture
def archive(site, monkeypatch):
    """Serve a test set archive, which sacreBLEU fetches for each of TED's six years."""
    from sacrebleu.dataset import DATASETS, FakeSGMLDataset

    for language, text in ("de", "Ein Satz."), ("en", "One sentence."):
        (site.root / "inner" / f"{language}.sgm").write_text(f'<seg id="1">{text}</seg>\n')
    path = Path(shutil.make_archive(site.root / "test", "gztar", site.root / "inner"))
    monkeypatch.setattr("sacrebleu.dataset.base.SACREBLEU_DIR", site.root / "sacrebleu-cache")
    for name in downloads.SACREBLEU_SETS["ted"]:
        dataset = FakeSGMLDataset(
            name,
            data=[f"{site.base}/{path.name}"],
            md5=[hashlib.md5(path.read_bytes()).hexdigest()],
            langpairs={"de-en": ["de.sgm", "en.sgm"]},
        )
        monkeypatch.setitem(DATASETS, name, dataset)
    return path


def test_corrupt_sacrebleu_archive_is_fetched_again(run_cli, site, archive):
    content = archive.read_bytes()
    archive.write_bytes(content[:-20])
    broken = run_cli("download", "ted", "--out", site.cache)
    assert broken.code == 1 and "Could not download ted: a checksum" in broken.err
    archive.write_bytes(content)
    assert (
        Path(run_cli("download", "ted", "--out", site.cache).out.strip()).read_bytes()
        == 6 * CONTENT
    )


def test_shared_archive_is_fetched_once(run_cli, site, archive, monkeypatch):
    paths, respond = [], SimpleHTTPRequestHandler.do_GET

    def record_request(handler):
        paths.append(handler.path)
        respond(handler)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", record_request)
    assert run_cli("download", "ted", "--out", site.cache).code == 0
    assert paths == [f"/{archive.name}"]


def test_http_error_from_sacrebleu_names_status(run_cli, site, archive):
    archive.unlink()
    message = run_cli("download", "ted", "--out", site.cache).err
    assert "HTTP 404" in message and "online" not in message


def test_tls_error_is_not_reported_as_offline(run_cli, site):
    downloads.SOURCES["mrpc"] = {f"{site.base.replace('http:', 'https:')}/news.txt": None}
    message = run_cli("download", "mrpc", "--out", site.cache).err
    assert "certificates" in message and "online" not in message


def test_certificate_error_from_sacrebleu_is_named(run_cli, site, archive, monkeypatch):
    def reject_certificate(url):
        raise URLError(ssl.SSLCertVerificationError("certificate verify failed"))

    monkeypatch.setattr("urllib.request.urlopen", reject_certificate)
    assert "certificate verify failed" in run_cli("download", "ted", "--out", site.cache).err


def test_sacrebleu_download_reports_unreachable_server(run_cli, site, archive):
    site.close()
    assert "Check that you are online" in run_cli("download", "ted", "--out", site.cache).err
