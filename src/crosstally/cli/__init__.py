"""The command: arguments in, exit status out. Engines are imported only once a subcommand runs."""

from __future__ import annotations

import io
import os
import re
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

import click

from crosstally.cli import diagnosis_commands  # noqa: F401 (it adds its subcommands)
from crosstally.cli.commands import command
from crosstally.errors import CrosstallyError

BAD_INPUT = 2
_SHOW_CURSOR = "\x1b[?25h\n"


def main() -> NoReturn:
    signals = _end_promptly_on_signals()
    try:
        status = command.main(prog_name="crosstally", standalone_mode=False) or 0
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # left to Python, even a panic in Polars would exit with 1, as a failed gate does
        if signals:  # a driver may have turned it into an error of its own
            sys.exit(128 + signals[0])
        click.echo(_message(error), err=True)
        status = BAD_INPUT
    sys.exit(status)


def _message(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        error.show(shown := io.StringIO())
        text = shown.getvalue().rstrip()
    elif isinstance(error, CrosstallyError | ImportError):
        text = f"Error: {error}"
    elif isinstance(error, OSError):
        text = f"Error: {error.strerror or error}" + (f": {error.filename!r}" if error.filename else "")
    else:
        text = f"Error: crosstally did not expect this {type(error).__name__}. Please report it: {error}"
    # A URL given in the wrong place is quoted back.
    text = re.sub(r"(://[^\s:/]*:)\S*@|((?:password|pwd)=)[^\s&']*", r"\1\2***", text)
    return re.sub(r"'[^']*/standard input'", "standard input", text)


def _end_promptly_on_signals() -> list[int]:
    """Unwinding removes drafts and cancels queries. A driver that never hands back control gets a second.

    Returns a list to which each signal is added.
    """
    signals: list[int] = []

    def unwind(number: int, frame: object) -> NoReturn:
        signals.append(number)
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, unwind)
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())

    def watch() -> None:
        number = heard.recv(1)[0]
        time.sleep(1)
        if sys.stderr.isatty():
            sys.stderr.write(_SHOW_CURSOR)
        os._exit(128 + number)

    threading.Thread(target=watch, daemon=True).start()
    return signals
