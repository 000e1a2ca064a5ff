"""What the commands that train share: the allocator's settings, and a bar on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from seqrec_cli.cli.output import notes
from seqrec_cli.training.memory import keep_freed_memory
from seqrec_cli.training.trainer import Observer


class _Bar(Observer):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.task = progress.add_task("", visible=False)

    def on_step(self, done: int, total: int) -> None:
        self.progress.update(self.task, completed=done, total=total, visible=done < total)


@contextmanager
def training_bar() -> Iterator[Observer]:
    """Every command that trains does so inside this block."""
    keep_freed_memory()
    if not notes.is_terminal:
        yield Observer()
        return
    columns = [BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left at most")]
    with Progress(
        "Training",
        *columns,
        console=notes,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    ) as progress:
        yield _Bar(progress)
