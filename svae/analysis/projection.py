"""Two-dimensional projections of latent spaces, and the stored UMAP coordinates."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from svae import storage
from svae.files.examples import EXAMPLE_SETS
from svae.metrics import l2_normalize
from svae.progress import Reporter

if TYPE_CHECKING:  # the UMAP worker imports this module, and does not need torch
    from svae.api import Model

MAPS_FILE = "maps.json"
INVERSE_TEMPERATURE = 20.0  # a cosine 0.05 below the nearest has about a third of the weight

Maps = dict[str, np.ndarray]  # points [n, 2], by model


def compute_pca(latents: np.ndarray) -> np.ndarray:
    """Project the L2-normalized `latents` [n, Z] onto two principal components."""
    from sklearn.decomposition import PCA  # slow to import, and the first page has no map

    reducer = PCA(min(2, latents.shape[1]), svd_solver="covariance_eigh")
    return reducer.fit_transform(l2_normalize(latents))[:, [0, -1]]  # if Z is 1, it is both axes


def compute_umap(latents: np.ndarray) -> np.ndarray:
    """Project `latents` [n, Z] by UMAP, which takes up to a minute to import and compile."""
    from umap import UMAP

    neighbours = min(15, len(latents) - 1)
    reducer = UMAP(neighbours, metric="cosine", random_state=0, n_jobs=1, compatibility_layout=True)
    return reducer.fit_transform(latents)


def align_maps(maps: Maps) -> Maps:
    """Centre and scale each of `maps`, and rotate it onto the first, preserving its shape."""
    from scipy.linalg import orthogonal_procrustes

    centred = {name: points - points.mean(axis=0) for name, points in maps.items()}
    reference, aligned = next(iter(centred.values())), {}
    for name, points in centred.items():
        rotation, _ = orthogonal_procrustes(points, reference)
        aligned[name] = points @ rotation / (points.std() or 1)
    return aligned


def project_point(points: np.ndarray, neighbours: pd.DataFrame) -> np.ndarray:
    """Return a new sentence's coordinates: the weighted mean of its `neighbours`' `points`."""
    cosines = neighbours.cosine.to_numpy()
    weights = np.exp(INVERSE_TEMPERATURE * (cosines - cosines.max()))
    return np.average(points[neighbours.index], axis=0, weights=weights)


def find_points_in_polygon(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Return the rows of `points` inside the polygon `outline` [corners, 2], by ray casting."""
    rows = np.argsort(points[:, 1])  # so that each edge is tested only within its y range
    (x, y), odd = points[rows].T.astype(float, order="C"), np.zeros(len(points), dtype=bool)
    for (x1, y1), (x2, y2) in zip(outline, np.roll(outline, 1, axis=0), strict=True):
        if y1 != y2:
            band = slice(*y.searchsorted(sorted([y1, y2])))
            odd[band] ^= x[band] < x1 + (y[band] - y1) * (x2 - x1) / (y2 - y1)
    return np.sort(rows[odd])


def store_maps(models: Iterable["Model"], directory: Path, reporter: Reporter) -> None:
    """Compute the maps of `models` that `directory` lacks, and delete its stale ones."""
    path = directory / MAPS_FILE
    texts = [load().sentence.tolist() for load in EXAMPLE_SETS.values()]
    targets = {_build_map_key(*pair): pair for pair in product(models, texts)}
    with storage.translate_read_errors(path):
        stored = storage.read_json(path)["points"] if path.exists() else {}
    points = {key: stored[key] for key in targets if key in stored}
    for key in reporter.track_items("UMAP", [key for key in targets if key not in stored]):
        model, sentences = targets[key]
        points[key] = compute_umap(model.encode(sentences)).astype(float).round(3).tolist()
        storage.write_json(path, {"points": points}, indent=None)  # so that a run can resume
    storage.write_json(path, {"points": points}, indent=None)


def load_stored_map(model: "Model", sentences: list[str]) -> np.ndarray | None:
    """Return the UMAP points stored for exactly this `model` and these `sentences`, or None."""
    path = model.directory.parent / MAPS_FILE
    if not path.exists():
        return None
    with storage.translate_read_errors(path):
        points = storage.read_json(path)["points"].get(_build_map_key(model, sentences))
    return None if points is None else np.array(points)


def _build_map_key(model: "Model", sentences: list[str]) -> str:
    return storage.compute_fingerprint(model.checkpoint.fingerprint, "\n".join(sentences))
