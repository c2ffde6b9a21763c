"""The `actline` program: its commands, and how a failure becomes one line and an exit status."""

import contextlib
import errno
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from actline._version import __version__
from actline.cli import analysis, annotations, demo, prediction, training
from actline.cli.options import name_flags
from actline.drawing import printable
from actline.errors import ActlineError, InputError, is_out_of_memory, log
from actline.files import is_out_of_space
from actline.progress import report_to

_INTERRUPTED = 130  # typer's word for Ctrl-C


class _GroupedByJob(TyperGroup):
    """Lists the commands under the jobs that they are for."""

    JOBS = (
        ("Start here", ("label", "demo")),
        ("Prepare data", ("inspect", "convert", "extract", "suggest")),
        ("Train and test", ("train", "evaluate", "score", "report", "sweep")),
        ("Use a model", ("segment", "forecast", "watch", "export", "import")),
        ("Study timelines", ("stats", "check", "render")),
    )

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in self.JOBS:
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(200))
                for name in names
                if name in self.commands
            ]
            with formatter.section(job):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_GroupedByJob, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
app.command()(demo.demo)
app.command()(annotations.label)
app.command()(annotations.inspect)
app.command()(annotations.convert)
app.command()(training.extract)
app.command()(prediction.suggest)
app.add_typer(training.train_app, name="train")
app.command()(training.evaluate)
app.command()(annotations.score)
app.command()(prediction.segment)
app.command()(prediction.forecast)
app.command()(prediction.watch)
app.command()(analysis.stats)
app.command()(analysis.check)
app.command()(analysis.render)
app.command()(prediction.export)
app.command()(training.sweep)
app.command()(training.report)
app.command("import")(training.import_)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"actline {__version__}")
        raise typer.Exit


@app.callback()
def _handle_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn long recordings into a timeline of steps, and forecast which steps come next.

    Start with `actline label FOLDER` on your own videos, or with `actline demo`.
    """


class _ToStderr(logging.Handler):
    """Says each notice once, however many folds raise it."""

    def __init__(self) -> None:
        super().__init__()
        self._noticed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            _say(message)
        elif message not in self._noticed:
            self._noticed.add(message)
            _say(f"notice: {message}")


def _say(line: str) -> None:
    print(printable(name_flags(line)), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """So that a batch system's request to stop unwinds too, and leaves no partial file."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 is done, 2 is bad usage or input, and 1 is anything else."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash an old console
    handler, level = _ToStderr(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _sigterm_as_ctrl_c(), report_to(True):
            status = app(list(arguments) or ["--help"], prog_name="actline", standalone_mode=False)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "actline"
        _say(f"error: {' '.join(error.format_message().split())} See `{command} --help`.")
        return 2
    except ActlineError as error:
        _say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        if is_out_of_space(error):
            _say(
                f"error: {error.filename or 'The output'} can't be written: {error.strerror}. "
                "Make room, and run the same command again to go on."
            )
            return 1
        _say(f"error: {error.filename or 'system'}: {error.strerror or error}.")
        is_bad_path = isinstance(error, PermissionError) or error.errno == errno.ENAMETOOLONG
        return 2 if is_bad_path else 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _say(
            "error: Memory ran out. Close other programs, or ask for less: a larger --stride, a "
            "smaller batch_size or model_options in --config, or on a GPU --device cpu."
        )
        return 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    if status == _INTERRUPTED:
        _say("Stopped. Run the same command again to go on.")
        return 1
    return status or 0
