"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys

import pytest

from svae.paths import ROOT

# A module may import from its own package and from the tiers before it, never from a sibling.
TIERS = [
    *(["errors"], ["paths"], ["storage"], ["devices"], ["metrics"], ["text"], ["files"]),
    *(["progress"], ["model"], ["checkpoint"], ["inference"], ["api"]),
    ["reference", "estimator"],
    ["training", "analysis"],
    ["plot"],
    *(["experiments"], ["release"], ["cli"], ["__main__"]),
]
TIER_INDEX = {name: index for index, names in enumerate(TIERS) for name in names}
APP_SOURCES = [ROOT / "app.py", *sorted(ROOT.glob("pages/**/*.py"))]
SOURCES = sorted(set(ROOT.glob("svae/**/*.py")) - {ROOT / "svae/__init__.py"})


def iterate_imports(path):
    """Yield the dotted name of every import in `path`, including those inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_layer(path):
    return path.relative_to(ROOT / "svae").parts[0].removesuffix(".py")


def find_importers(paths, prefix):
    """Return those of `paths` that import a name which starts with `prefix`."""
    return [
        path for path in paths if any(name.startswith(prefix) for name in iterate_imports(path))
    ]


def test_modules_import_only_from_lower_tiers():
    assert {get_layer(path) for path in SOURCES} == set(TIER_INDEX)
    violations = [
        f"{path} imports {name}"
        for path in SOURCES
        for name in iterate_imports(path)
        if name.startswith("svae.")
        and (target := name.split(".")[1]) != get_layer(path)
        and TIER_INDEX[target] >= TIER_INDEX[get_layer(path)]
    ]
    assert not violations


def test_plot_does_not_import_training():
    assert not find_importers(ROOT.glob("svae/plot/*.py"), "svae.training")


@pytest.mark.parametrize("prefix", ["streamlit", "pages."])
def test_only_app_command_imports_the_app(prefix):
    assert find_importers(SOURCES, prefix) == [ROOT / "svae/cli/app.py"]


def test_pages_import_only_results_from_release():
    names = {name for path in APP_SOURCES for name in iterate_imports(path)}
    assert {name.split(".")[2] for name in names if name.startswith("svae.release.")} == {"results"}


def test_streamlit_internals_are_in_one_module():
    expected = [ROOT / "pages/components/streamlit_internals.py"]
    assert find_importers(APP_SOURCES, "streamlit.") == expected


def test_no_module_imports_a_page_script():
    names = {
        name for path in APP_SOURCES for name in iterate_imports(path) if name.startswith("pages.")
    }
    assert {name.split(".")[1] for name in names} == {"components"}


@pytest.mark.parametrize(
    "module, slow_modules",
    [
        ("svae.cli", {"torch", "numpy"}),
        ("app", {"torch"}),
        ("pages.components.umap_jobs", {"torch", "umap"}),
        ("pages.components.collection_picker", {"sklearn", "scipy.linalg", "umap"}),
    ],
)
def test_slow_libraries_are_imported_lazily(module, slow_modules):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert module in loaded and not slow_modules.intersection(loaded)
