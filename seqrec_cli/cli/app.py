"""The `seqrec` command: its subcommands, and how failures reach the user."""

import atexit
import gc
import logging
import sys

import typer

from seqrec_cli.cli.bench import bench
from seqrec_cli.cli.evaluate import evaluate
from seqrec_cli.cli.info import info
from seqrec_cli.cli.listing import listing
from seqrec_cli.cli.output import note
from seqrec_cli.cli.prepare import prepare
from seqrec_cli.cli.recommend import recommend
from seqrec_cli.cli.train import train
from seqrec_cli.cli.tune import tune
from seqrec_cli.errors import SeqrecError
from seqrec_cli.failures import stopping_like_ctrl_c, system_errors

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def seqrec() -> None:
    """Next-item recommendations from a log of who did what when.

    Start with: seqrec prepare demo, seqrec train flsie, seqrec eval, seqrec recommend --user 42.
    Datasets and runs live in SEQREC_HOME, or else in ./.seqrec.
    """


app.command()(prepare)
app.command()(train)
app.command("eval")(evaluate)
app.command()(recommend)
app.command()(bench)
app.command()(tune)
app.command("list")(listing)
app.command()(info)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def main() -> None:
    # Garbage collection over torch's many objects, on import and on exit, would take a third of
    # a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    library_log = logging.getLogger("seqrec_cli")
    library_log.handlers = [_Notes()]
    library_log.setLevel(logging.INFO)
    library_log.propagate = False
    try:
        with stopping_like_ctrl_c(), system_errors():
            app(prog_name="seqrec")
    except SeqrecError as error:
        note(f"Error: {error}")
        sys.exit(error.exit_code)
