"""The command's entry point, and the one place where failures become messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from functools import partial

import click

from evibag.cas.base import parallel
from evibag.cas.base.arguments import screen, unplaced
from evibag.cas.base.errors import CasCode, EvibagError, printable, reader_left, unforeseen
from evibag.cli.output import emit, report_failure

INTERRUPTED = 130

# The modules of this package and their commands, in the order of the help.
_COMMANDS = {
    "seal": ("keygen", "seal"),
    "export": ("export", "plan", "study", "deposit"),
    "read": ("verify", "unpack", "ls", "cat", "inspect", "diff"),
    "rebuild": ("sign", "reproduce"),
    "push": ("push", "pull"),
    "store": ("stage", "store"),
    "ald": ("ald",),
}
_MODULES = {command: module for module, commands in _COMMANDS.items() for command in commands}


class _Commands(click.Group):
    """The group of all commands. It imports only the module of the command that is asked for."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            return reader_left()
        return result

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name all are loaded, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(getattr(importlib.import_module(f"evibag.cli.{_MODULES[name]}"), name))
        return self.commands.get(cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="evibag", prog_name="evibag")
def evibag() -> None:
    """Turn a sealed RAES experiment run, or a whole study, into one evidence bundle that anyone can verify offline.

    \b
      evibag keygen lab
      evibag seal runs/trial-7 --key lab
      evibag export runs/trial-7 -o trial-7.tar --trust lab.pub --key lab -p parquet
      evibag verify trial-7.tar --trust lab.pub
      evibag study runs -o study.tar --trust lab.pub --key lab --add CITATION.cff

    \b
    Exit codes: 0 done; 1 refused or failed verification; 2 usage; 3 trust not established;
    4 the environment failed; 5 --strict met a limitation.
    """


def _takes_url(arguments: Sequence[str], after: str) -> bool:
    """True if, in the command that `arguments` name, a bundle's URL may follow the word or flag `after`."""
    from evibag.cli.options import BUNDLE

    command = evibag.get_command(click.Context(evibag), arguments[0])
    params = command.params if command else []
    flags = [each for each in params if isinstance(each, click.Option) and not each.is_flag and after in each.opts]
    return any(each.type is BUNDLE for each in flags or params)


def main(arguments: Sequence[str]) -> int:
    """Run the command with these arguments, print any failure, and return the exit code."""
    try:
        screen(arguments, partial(_takes_url, arguments))
        return evibag.main(list(arguments), "evibag", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "evibag"
        # click repeats a stray argument, which may be a secret.
        extra = re.fullmatch(r"Got unexpected extra arguments? \((.*)\)", error.format_message(), re.DOTALL)
        problem = unplaced(extra[1].split()) if extra else printable(error.format_message())
        failure = CasCode.USAGE(problem, f"See `{command} --help`.")
    except click.Abort:
        click.echo("Interrupted. Nothing unfinished was published; run the same command to go on.", err=True)
        return INTERRUPTED
    except EvibagError as error:
        failure = error
    except Exception as error:
        if os.environ.get("EVIBAG_DEBUG"):
            raise
        failure = unforeseen(error)
    report_failure(failure)
    if "--json" in arguments:
        emit(True, {"error": failure.as_json()}, ())
    return failure.exit_code


def _hung_up(*_: object) -> None:
    """Treat SIGHUP like Ctrl-C."""
    # The terminal and the shell each send one, and the second must not interrupt the clean-up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


def run() -> None:
    """The console script: set up signals and streams, run `main`, and exit with its code."""
    parallel.tune()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _hung_up)
    for name in ("stdout", "stderr"):
        # The stream is None if the parent process closed it.
        setattr(sys, name, stream := getattr(sys, name) or open(os.devnull, "w"))  # noqa: SIM115
        stream.reconfigure(errors="backslashreplace")
    code = main(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(code)
