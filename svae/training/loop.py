"""The training loop and its monitor."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from svae.errors import TrainingError
from svae.progress import Reporter
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import Words
from svae.training.run_directory import RunDirectory
from svae.training.trainer import Trainer
from svae.training.validation import format_scores, get_collapse_warning, validate_network

INTERIM_VALIDATION_SIZE = 200  # sentences, in all log entries but the last
REPORT_SECONDS = 1.0  # between host-device synchronizations
LOG_STEPS, LOG_FRACTION = 50, 0.04  # minimum gaps between log entries; independent of the clock


@dataclass
class Monitor:
    """Checks the loss, reports progress, logs and saves state between steps, on rank 0."""

    trainer: Trainer
    embeddings: EmbeddingTable
    valid: Sequence[Words]
    run_directory: RunDirectory
    save_seconds: float
    reporter: Reporter
    step_metrics: list[Tensor] = field(default_factory=list)  # since the last report
    has_warned: bool = False

    def __post_init__(self) -> None:
        self.last_save_seconds = self.trainer.totals.seconds

    def is_log_due(self, progress: float) -> bool:
        """Return whether a log entry is due at `progress`."""
        totals = self.trainer.totals
        previous = totals.log[-1] if totals.log else {"steps": 0, "progress": 0}
        enough_steps = totals.steps >= previous["steps"] + LOG_STEPS
        return progress >= 1 or (enough_steps and progress >= previous["progress"] + LOG_FRACTION)

    def report_progress(self, progress: float, is_last: bool) -> None:
        totals, metrics = self.trainer.totals, torch.stack(self.step_metrics)
        parameters = self.trainer.network.parameters()
        if not torch.stack([tensor.isfinite().all() for tensor in (metrics, *parameters)]).all():
            raise TrainingError(
                f"The loss stopped being finite by step {totals.steps:,}. The last good state, "
                "if one was saved, is preserved. Restart with a lower --rate and --overwrite."
            )
        totals.losses += metrics[:, 0].tolist()
        loss, kl = metrics.mean(0).tolist()
        speed = totals.tokens / totals.seconds
        status = f"{speed:,.0f} tokens/s  loss {loss:.2f}  KL {kl:.0f}"
        self.reporter.update_progress(progress, status)

        if self.is_log_due(progress):
            self._append_log_entry(min(progress, 1.0))
        if is_last or totals.seconds >= self.last_save_seconds + self.save_seconds:
            self.run_directory.save_state(self.trainer.export_state())
            self.last_save_seconds = totals.seconds

    def _append_log_entry(self, progress: float) -> None:
        totals, recipe = self.trainer.totals, self.trainer.recipe
        valid = self.valid if progress == 1 else self.valid[:INTERIM_VALIDATION_SIZE]
        vocabulary = self.embeddings.vocabulary
        scores = validate_network(self.trainer.network, vocabulary, valid, recipe.task)
        loss = sum(totals.losses) / len(totals.losses)
        totals.losses.clear()
        counters = {"steps": totals.steps, "tokens": totals.tokens, "seconds": totals.seconds}
        entry = counters | {"progress": progress, "loss": loss} | scores
        totals.log.append({name: round(value, 4) for name, value in entry.items()})

        self.reporter.log_message(
            f"{progress:4.0%}  step {totals.steps:,}  {totals.tokens / totals.seconds:,.0f} "
            f"tokens/s  loss {loss:.3f}  {format_scores(scores)}"
        )
        warning = get_collapse_warning(scores, recipe)
        if warning and progress > 0.25 and not self.has_warned:
            self.reporter.log_message(warning)
            self.has_warned = True


def run_steps(trainer: Trainer, monitor: Monitor) -> bool:
    """Train until the budget ends (True), or SIGINT or SIGTERM arrives (False). Save the state."""
    world, totals = trainer.world, trainer.totals
    start_time = time.monotonic() - totals.seconds
    next_report = totals.seconds
    progress, stopping = trainer.progress, 0.0
    with _defer_stop_signals() as stop_event:
        while progress < 1 and not stopping:
            monitor.step_metrics.append(trainer.run_step(progress))
            totals.seconds = time.monotonic() - start_time
            # Clocks and signals differ between ranks, so every decision is all-reduced.
            is_due = totals.seconds >= next_report
            is_due |= world.is_main and monitor.is_log_due(trainer.progress)
            local_status = trainer.progress, stop_event.is_set(), is_due
            progress, stopping, should_report = world.all_reduce_max(*local_status)
            is_last = progress >= 1 or bool(stopping)
            if is_last or should_report:
                world.run_on_main(partial(monitor.report_progress, progress, is_last))
                monitor.step_metrics.clear()
                next_report = totals.seconds + min(REPORT_SECONDS, monitor.save_seconds)
    return progress >= 1


@contextmanager
def _defer_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set. Handlers need the main thread."""
    stop_event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {signum: signal.signal(signum, lambda *_: stop_event.set()) for signum in signals}
    try:
        yield stop_event
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
