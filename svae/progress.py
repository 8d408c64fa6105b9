"""Log messages and progress bars, on standard error or in a notebook cell."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from svae.files.export import escape_control_characters

ProgressUpdater = Callable[[float, str], object]  # takes the completed fraction and a detail


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._updater: ProgressUpdater | None = None

    def log_message(self, message: str) -> None:
        self.console.print(escape_control_characters(message))

    @contextmanager
    def show_stage(self, name: str) -> Iterator[None]:
        """Show a progress bar labelled `name` in a terminal or notebook, for `update_progress`."""
        in_notebook = self.console.is_jupyter and not self.console.quiet
        bar = _show_notebook_bar(name) if in_notebook else _show_terminal_bar(name, self.console)
        with bar as self._updater:
            try:
                yield
            finally:
                self._updater = None

    def track_items[T](self, name: str, items: Sequence[T]) -> Iterator[T]:
        with self.show_stage(name):
            for count, item in enumerate(items, 1):
                yield item
                self.update_progress(count / len(items))

    def update_progress(self, fraction: float, detail: str = "") -> None:
        if self._updater is not None:
            self._updater(fraction, detail)


@contextmanager
def _show_terminal_bar(name: str, console: Console) -> Iterator[ProgressUpdater]:
    columns = TextColumn(name), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=console.quiet or not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, detail: bar.update(task, completed=fraction, description=detail)


@contextmanager
def _show_notebook_bar(name: str) -> Iterator[ProgressUpdater]:
    """Show an HTML progress bar, since rich's would require ipywidgets."""
    from IPython.display import HTML, display

    def render_bar(fraction: float, detail: str) -> HTML:
        return HTML(f"{escape(name)} <progress value='{fraction:.3f}'></progress> {escape(detail)}")

    handle = display(render_bar(0, ""), display_id=True)
    try:
        yield lambda fraction, detail: handle.update(render_bar(fraction, detail))
    finally:
        handle.update(HTML(""))


QUIET_REPORTER = Reporter(quiet=True)
