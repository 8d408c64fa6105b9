"""Helpers that give the app a user's model and text."""

import json
import shutil

from conftest import make_toy_sentences
from page_helpers import get_visible_text

import svae

CUSTOM_NAME = "<i>mine"
TOY_SENTENCES = list(dict.fromkeys(make_toy_sentences(150)))


def add_custom_model(source, tmp_path, monkeypatch, shipped=True, names=(CUSTOM_NAME,)):
    """Configure the app with a copy of `source` for each of `names`, and return the last model."""
    directories = [str(shutil.copytree(source, tmp_path / name)) for name in names]
    monkeypatch.setenv("SVAE_APP", json.dumps({"models": directories, "shipped": shipped}))
    return svae.load(directories[-1], "cpu")


def get_custom_model_text(page):
    return get_visible_text(page).rpartition("&lt;i&gt;mine")[2]


def upload_table(page, table):
    """Upload the DataFrame `table` through the form of `page`."""
    content = table.to_csv(index=False).encode()
    return page.file_uploader[0].set_value(("toy.csv", content, "text/csv")).run()


def click_button(page, label):
    (button,) = (button for button in page.button if button.label == label)
    return button.click().run()


def build_entry(**tables):
    """Return a stored entry of `Results` that has `tables`."""
    return {"method": "", "fingerprints": {}, "tables": tables}
