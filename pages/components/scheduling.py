"""Gives page runs priority over the processing of an upload, since all share the GIL."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_PAUSE_SECONDS = 1.0
MIN_WORK_SECONDS = 0.1  # after a pause that timed out, so that a busy server still makes progress

_interactive_threads: set[int] = set()
_condition = threading.Condition()
_thread_state = threading.local()


@contextmanager
def prioritize_thread() -> Iterator[None]:
    """Make `yield_to_page_runs` wait for this thread, until the block ends or it yields too."""
    with _condition:
        _interactive_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _remove_current_thread()


def yield_to_page_runs() -> None:
    """Wait up to `MAX_PAUSE_SECONDS` for other page runs. Cheap enough to call for each row."""
    if not _interactive_threads or time.monotonic() < getattr(_thread_state, "work_deadline", 0):
        return
    _remove_current_thread()
    with _condition:
        if not _condition.wait_for(lambda: not _interactive_threads, MAX_PAUSE_SECONDS):
            _thread_state.work_deadline = time.monotonic() + MIN_WORK_SECONDS


def _remove_current_thread() -> None:
    with _condition:
        _interactive_threads.discard(threading.get_ident())
        _condition.notify_all()
