"""The `paramkit` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

import click

from paramkit.cli import output
from paramkit.cli.backends import backends
from paramkit.cli.checks import diff, verify
from paramkit.cli.convert import convert
from paramkit.cli.inspect import inspect
from paramkit.errors import ParamkitError

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


@click.group(
    commands=[inspect, convert, diff, verify, backends], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="paramkit", message="paramkit %(version)s")
def paramkit() -> None:
    """Look inside, convert and compare the weight files of PyTorch, Flax, MindSpore, Paddle, MXNet and NumPy.

    No framework is needed. A SOURCE is a file, a folder or hf://owner/name.

    Exit status: 0 for success, 1 if sources differ or a file is damaged, 2 for an error.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: output.complain("warning", str(message))
            status = _run(given)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        output.complain("error", "interrupted")
        return _INTERRUPTED
    except OSError as error:
        output.complain("error", output.worded(error))
        return _FAILED
    return status


def _run(arguments: list[str]) -> int:
    try:
        with paramkit.make_context("paramkit", arguments.copy() or ["--help"]) as context:
            return paramkit.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except BrokenPipeError:
        raise
    except click.ClickException as error:
        failure: Exception = error
        message = error.format_message()
    except (ParamkitError, OSError) as error:
        failure, message = error, output.worded(error)
    except Exception as error:
        if os.environ.get("PARAMKIT_TRACEBACK"):
            raise
        failure, message = error, f"unexpected {error!r}; PARAMKIT_TRACEBACK=1 shows where"
    output.complain("error", message)
    if "--json" in arguments:
        output.print_json({"error": message, "type": type(failure).__name__})
    return _FAILED
