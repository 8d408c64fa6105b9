"""Route requests to the pages. Start the app with `streamlit run app.py`."""

import streamlit as st

from pages.components.frontend import ROUTES
from pages.components.lifecycle import run_page_context, run_startup_tasks, wait_for_models
from pages.components.navigation import ICON, PAGES
from pages.components.streamlit_internals import batch_short_runs, disable_external_ip_lookup
from svae.paths import ROOT


def main() -> None:
    st.set_page_config(page_icon=ICON, layout="wide")
    pages = [
        st.Page(ROOT / "pages" / f"{name}.py", title=name.title(), icon=f":material/{icon}:")
        for name, icon in PAGES.items()
    ]
    page = st.navigation(pages, position="top")
    with run_page_context(page.title.lower()):
        wait_for_models()
        page.run()


disable_external_ip_lookup()
batch_short_runs()

# Without `st.App`, a deep link on a fresh server would run its page and skip this file.
app = st.App(main, routes=ROUTES, lifespan=run_startup_tasks)
