"""The `palate` command. Each command imports what it needs when it runs, so start-up is quick."""

import contextlib
import io
import logging
import re
import signal
import sys
from collections.abc import Iterator

import typer

from palate.cli import bandits, demos, fits, queries, reports, service, updates
from palate.errors import InputError

# The library's messages name its arguments, such as "name it with user=".
_ARGUMENT = re.compile(
    r"(?<= )(user|item|rating|time|event|basket|layout|impressions|values|strengths|time_format|like_at"
    r"|objective|arm|reward|propensity)=(?=(['\d])|$|[\s,;])"
)
app = typer.Typer(
    help="Learn each person's taste from their first swipe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (fits, demos, queries, updates, bandits, reports, service):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    # Commands print a fit's summary themselves.
    logging.getLogger("palate").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_when_terminated():
            status = app(arguments, prog_name="palate", standalone_mode=False)
    except typer.Abort:
        status = 130
    except (InputError, OSError) as error:
        status = _fail(_ARGUMENT.sub(_as_option, str(error)))
    except typer.TyperException as error:
        status = _fail(error.format_message())
    sys.exit(status or 0)


def _as_option(argument: re.Match[str]) -> str:
    return f"--{argument[1].replace('_', '-')}{' ' * bool(argument[2])}"


class _Terminated(SystemExit):
    pass


@contextlib.contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """So that SIGTERM leaves no scratch file behind. The process still ends by that signal."""

    def unwind(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, before)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(message: str) -> int:
    if message:
        print("error:", " ".join(message.split()), file=sys.stderr)
    return 2
