"""Runs UMAP in a subprocess, since it is slow to import and aborts on concurrent calls.

Latents and points pass through pipes, so nothing is written to disk.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from svae import storage
from svae.analysis.projection import Maps, align_maps, compute_umap
from svae.errors import InputError
from svae.paths import ROOT

if TYPE_CHECKING:  # the worker does not need torch
    from svae.analysis.collection import Collection

_shared_umaps: WeakKeyDictionary["Collection", "SharedUmap"] = WeakKeyDictionary()
_worker_lock = threading.Lock()  # one worker at a time, however many jobs there are


class UmapJob:
    """Projects each array of `latents` in a worker process, after any earlier job has ended."""

    def __init__(self, latents: storage.Arrays) -> None:
        self._latents = latents
        self._points: storage.Arrays | None = None
        self._process: subprocess.Popen | None = None
        self._stopped, self._start_lock = False, threading.Lock()
        self._thread = threading.Thread(target=self._run_job, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def get_result(self) -> storage.Arrays | None:
        """Return the points by name, or None while the job is queued or running."""
        if self.running:
            return None
        if self._points is None:
            raise InputError("UMAP stopped unexpectedly. See the terminal output, or use PCA.")
        return self._points

    def stop_worker(self) -> None:
        with self._start_lock:
            self._stopped, self._latents = True, {}
            if self._process:
                self._process.kill()

    def _run_job(self) -> None:
        with _worker_lock:
            with self._start_lock:
                if self._stopped:
                    return
                self._process = process = _start_worker()
            assert process.stdin and process.stdout
            with suppress(OSError, EOFError, pickle.UnpicklingError), process:  # it may be killed
                pickle.dump(self._latents, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                self._points = pickle.load(process.stdout)


class SharedUmap:
    """The UMAP maps of one collection. All sessions that wait for them share one job.

    `stored` has the precomputed points by model, and `latents` every model's latents.
    """

    def __init__(self, latents: storage.Arrays, stored: Mapping[str, np.ndarray | None]) -> None:
        self._stored = stored
        self._missing = {name: latents[name] for name in latents if stored[name] is None}
        self.maps: Maps | None = None
        self._job: UmapJob | None = None
        self._subscriber_count = 0
        self._lock = threading.Lock()

    @property
    def running(self) -> bool:
        return bool((job := self._job) and job.running)

    def poll_maps(self) -> Maps | None:
        """Return the aligned maps, or None while a job computes those that are not stored."""
        with self._lock:
            if self.maps is None:
                if self._missing and self._job is None:
                    self._job = UmapJob(self._missing)
                computed = self._job.get_result() if self._job else {}
                if computed is not None:
                    points = {**self._stored, **computed}
                    self.maps = align_maps({n: xy for n, xy in points.items() if xy is not None})
            return self.maps

    def add_subscriber(self) -> None:
        """Register a session that waits for the maps."""
        with self._lock:
            self._subscriber_count += 1

    def remove_subscriber(self) -> None:
        """Unregister a session, and stop an unfinished job if it was the last."""
        with self._lock:
            self._subscriber_count -= 1
            if not self._subscriber_count and self._job and self._job.running:
                self._job.stop_worker()
                self._job = None


def get_shared_umap(collection: "Collection") -> SharedUmap:
    """Return the one `SharedUmap` of `collection`, which is freed with it."""
    if collection not in _shared_umaps:
        latents = {name: space.latents for name, space in collection.spaces.items()}
        _shared_umaps.setdefault(collection, SharedUmap(latents, collection.stored_maps))
    return _shared_umaps[collection]


def _start_worker() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        process_group=0,  # Ctrl-C must reach only the app
    )


def _exit_with_parent() -> None:
    """Exit when stdin closes, which happens even if the app is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _run_worker() -> None:
    if sys.platform != "win32":
        os.nice(19)  # page runs have priority
    latents = pickle.load(sys.stdin.buffer)
    # On Windows, loading SciPy deadlocks while another thread reads stdin (numpy issue 24290).
    import_module("scipy.linalg")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with redirect_stdout(sys.stderr):
        points = {name: compute_umap(array) for name, array in latents.items()}
    pickle.dump(points, sys.stdout.buffer)
    sys.stdout.flush()


if __name__ == "__main__":
    _run_worker()
