"""The `palate` command. Each command imports what it needs when it runs, so start-up is quick."""

import logging
import re
import sys

import typer

from palate.cli import asking, evaluating, making, serving, teaching, trying
from palate.errors import InputError

# The library's messages name its arguments, such as "name it with user=".
_ARGUMENT = re.compile(
    r"(?<= )(user|item|rating|time|event|values|strengths|time_format|like_at|objective|arm|reward"
    r"|propensity)=(?=$|['\s,;])"
)
app = typer.Typer(
    help="Learn each person's taste from their first swipe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (making, trying, asking, teaching, evaluating, serving):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    # Commands print a fit's summary themselves.
    logging.getLogger("palate").setLevel(logging.ERROR)
    try:
        status = app(arguments, prog_name="palate", standalone_mode=False)
    except typer.Abort:
        status = 130
    except (InputError, OSError) as error:
        status = _fail(_ARGUMENT.sub(lambda name: f"--{name[1].replace('_', '-')} ", str(error)))
    except typer.TyperException as error:
        status = _fail(error.format_message())
    sys.exit(status or 0)


def _fail(message: str) -> int:
    if message:
        print("error:", " ".join(message.split()), file=sys.stderr)
    return 2
