import io
import os
import random
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urljoin, urlparse

import pytest
import torch
from hypothesis import settings

import svae
from svae.checkpoint.catalogue import ALIASES, MODEL_SETS, get_model_kind
from svae.cli import main
from svae.model.architecture import Architecture
from svae.model.network import Network
from svae.training.job import Job
from svae.training.run import run_job

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
TOY_SENTENCE_COUNT = 600
TINY_OPTIONS = {"preset": "copier", "hidden_size": 48, "latent_size": 48, "batch_tokens": 200}
TINY_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY_OPTIONS.items()]


def make_toy_sentences(count, seed=0):
    """Generate `count` sentences from a small grammar in which the verb determines its object.

    Seed 0 gives the training text, on which tests/fixtures/format_1 depends. Any other `seed`
    gives held-out sentences that are not in that text.
    """
    rng = random.Random(seed)
    adjectives = ["red", "old", "tiny", "happy", "quiet", "brave"]
    animals = ["cat", "dog", "fox", "owl", "hen", "pig", "cow", "bee"]
    endings = ["drinks milk", "eats bread", "reads books", "climbs trees", "sings songs"]
    sentences, excluded = [], set(make_toy_sentences(TOY_SENTENCE_COUNT)) if seed else set()
    while len(sentences) < count:
        modifiers = " ".join(rng.sample(adjectives, rng.randrange(3)))
        sentence = f"The {modifiers} {rng.choice(animals)} {rng.choice(endings)}."
        if sentence not in excluded:
            sentences.append(sentence)
    return sentences


def build_tiny_network(kind="svae", vocabulary_size=7, seed=0, **options):
    torch.manual_seed(seed)
    architecture = Architecture(kind=kind, hidden_size=6, latent_size=5, **options)
    return Network(architecture, torch.randn(vocabulary_size, 4))


def train_tiny_model(text, output_directory, steps=3, options=None, **job):
    options = TINY_OPTIONS | {"steps": steps} | (options or {})
    job = {"device": "cpu"} | job
    return run_job(
        Job(files=[text], output_directory=output_directory, options=options, **job), quiet=True
    )


@pytest.fixture(autouse=True)
def restore_thread_count():
    """Restore torch's process-wide thread count, which the app changes."""
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def toy_text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "toy.txt"
    path.write_text("\n".join(make_toy_sentences(TOY_SENTENCE_COUNT)))
    return path


@pytest.fixture(scope="session")
def toy_model_directory(toy_text_file, tmp_path_factory):
    """Return a trained checkpoint directory. Tests must copy it before modifying it."""
    directory = tmp_path_factory.mktemp("models") / "toy"
    train_tiny_model(toy_text_file, directory, 300, {"rate": 1e-2})
    return directory


@pytest.fixture(scope="session")
def default_models():
    """Return the default set by kind. No test may depend on the exact outputs of its weights."""
    return {kind: svae.load(kind, "cpu") for kind in ALIASES}


@pytest.fixture(scope="session")
def loose_models():
    """Return the loose set by kind, which reconstructs a short ordinary sentence exactly."""
    return {get_model_kind(name): svae.load(name, "cpu") for name in MODEL_SETS["loose"]}


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run the `svae` command in this process."""

    def run_command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["svae", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code, out=out, err=err)

    return run_command


@pytest.fixture(scope="session")
def app_url(tmp_path_factory):
    """Start one `svae app` for all tests, outside the checkout so that it is the installed one."""
    from benchmarks.browser import get_listening_addresses, start_server

    with start_server("svae", "app", cwd=tmp_path_factory.mktemp("cwd")) as server:
        assert get_listening_addresses(server.process) == {"127.0.0.1"}
        yield server.url


@pytest.fixture(scope="module")
def browser():
    from benchmarks.browser import CHROMIUM_PATH, launch_chromium

    if not CHROMIUM_PATH and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def open_tab(browser, app_url):
    """Return a tab factory: `open_tab("map?find=rain")`. An external request fails the test."""
    from browser_helpers import wait_for_idle

    from benchmarks.browser import VIEWPORT_SIZE

    tabs, errors = [], []

    def block_request(route):
        errors.append(route.request.url)
        route.abort()

    def create_tab(path, **options):
        tabs.append(tab := browser.new_page(**{"viewport": VIEWPORT_SIZE} | options))
        url = urljoin(app_url, path)
        tab.route(re.compile(rf"^https?://(?!{re.escape(urlparse(url).netloc)}/)"), block_request)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.set_default_timeout(60_000)
        tab.goto(url)
        wait_for_idle(tab)
        return tab

    yield create_tab
    for tab in tabs:
        tab.close()
    assert not errors


@pytest.fixture
def pairs_file(tmp_path):
    texts = make_toy_sentences(60)
    rows = [
        f"{i % 2}\t0\t0\t{text}\t{text if i % 2 else texts[i - 1]}" for i, text in enumerate(texts)
    ]
    path = tmp_path / "pairs.txt"
    path.write_text("\n".join(["Quality\t#1 ID\t#2 ID\t#1 String\t#2 String", *rows]))
    return path
