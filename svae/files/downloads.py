"""Downloads the paper's data sets into a cache directory."""

from copy import copy
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from tempfile import TemporaryDirectory
from urllib.error import HTTPError, URLError

import pooch
import requests

from svae.errors import InputError
from svae.storage import open_atomic

_WMT14 = "https://www.statmt.org/wmt14/training-monolingual-news-crawl"
_WMT15 = "https://www.statmt.org/wmt15/training-monolingual-news-crawl-v2"
_GLUE = "https://dl.fbaipublicfiles.com/glue/data"
_MRPC = "https://dl.fbaipublicfiles.com/senteval/senteval_data/msr_paraphrase"

# The URLs of each data set's files, with their SHA-256 checksums where known.
SOURCES: dict[str, dict[str, str | None]] = {
    "news2013": {f"{_WMT14}/news.2013.en.shuffled.gz": None},
    "news2014": {f"{_WMT15}/news.2014.en.shuffled.v2.gz": None},
    "news2015": {"https://data.statmt.org/wmt16/translation-task/news.2015.en.shuffled.gz": None},
    "news2016": {"https://data.statmt.org/wmt17/translation-task/news.2016.en.shuffled.gz": None},
    "mrpc": {
        f"{_MRPC}_train.txt": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
        f"{_MRPC}_test.txt": "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784",
    },
    "stsb": {
        f"{_GLUE}/STS-B.zip": "e60a6393de5a8b5b9bac5020a1554b54e3691f9d600b775bd131e613ac179c85"
    },
}

# Data sets that sacreBLEU downloads and verifies: the English side of these test sets.
SACREBLEU_SETS = {f"newstest20{year}": [f"wmt{year}"] for year in range(13, 17)}
SACREBLEU_SETS["ted"] = [f"iwslt17/tst{year}" for year in range(2010, 2016)]
DATASET_NAMES = (*SOURCES, *SACREBLEU_SETS)


def download_dataset(name: str, directory: Path | None = None) -> list[Path]:
    """Return the paths of the data set `name`, downloading those that `directory` lacks."""
    if name not in DATASET_NAMES:
        choices = ", ".join(DATASET_NAMES)
        raise InputError(f"No data set is called {name!r}. Choose from: {choices}.")
    directory = directory or pooch.os_cache("svae")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        if name in SACREBLEU_SETS:
            return [_fetch_sacrebleu_sets(SACREBLEU_SETS[name], directory / f"{name}.txt")]
        files = SOURCES[name].items()
        return [path for url, sha256 in files for path in _fetch_file(url, sha256, directory)]
    except (OSError, ValueError, HTTPException) as error:
        problem = f"Could not download {name}: {_describe_error(error)}."
        raise ConnectionError(f"{problem} Completed files remain in the cache.") from None


def _fetch_file(url: str, sha256: str | None, directory: Path) -> list[Path]:
    name = url.rsplit("/", 1)[1]
    pooch.get_logger().setLevel("WARNING")
    unzip = pooch.Unzip() if name.endswith(".zip") else None
    paths = pooch.retrieve(url, sha256, name, directory, unzip, progressbar=True)
    return sorted(map(Path, paths)) if unzip else [Path(paths)]


def _fetch_sacrebleu_sets(test_sets: list[str], path: Path) -> Path:
    """Write `test_sets` to `path` via a temporary cache: sacreBLEU's retains corrupt files."""
    if path.exists():
        return path
    from sacrebleu.dataset import DATASETS

    parts = []
    fetched_urls: set[str] = set()
    with TemporaryDirectory() as directory:
        for name in test_sets:
            dataset = copy(DATASETS[name])
            dataset._outdir = dataset._rawdir = directory
            urls = dataset.data or []
            if fetched_urls.issuperset(urls):  # already extracted for another test set
                dataset.data = []
            fetched_urls.update(urls)
            try:
                parts.append(Path(dataset.get_reference_files("de-en")[0]).read_bytes())
            except SystemExit:  # sacreBLEU exits on a checksum or TLS error
                raise OSError("a checksum or a secure connection failed. Try again") from None
    with open_atomic(path) as file:
        file.writelines(parts)
    return path


def _describe_error(error: Exception) -> str:
    if isinstance(error, HTTPError):  # urllib's; the message of requests' is already clear
        return f"{error.url} answered HTTP {error.code} ({error.reason})"
    reason = getattr(error, "reason", None)
    if isinstance(error, requests.exceptions.SSLError) or isinstance(reason, SSLError):
        return f"TLS failed ({reason or error}). Check this computer's certificates and proxy"
    if isinstance(error, requests.ConnectionError | requests.Timeout | URLError):
        return "its server cannot be reached. Check that you are online, and try again"
    if isinstance(error, HTTPException):
        return "the connection broke. Try again"
    if isinstance(error, ValueError) and "hash" in str(error):
        return "a file does not match its checksum, and was discarded. Try again"
    return str(error)
