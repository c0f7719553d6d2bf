"""`--raes VERSION`: the same command again, in a process that has that RAES release."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.report.words import counted
from evibag.cas.base.arguments import as_argument, pasteable
from evibag.cas.base.errors import CasCode
from evibag.cli.options import Command
from evibag.pipeline.export import Exported
from evibag.releases import fetching
from evibag.sources.discovery import Failed


def _words(values: Mapping[str, Any]) -> Iterator[str]:
    """The running command, as the words that would give its parameters these values."""
    context = click.get_current_context()
    yield from context.command_path.split()[1:]
    for parameter in context.command.params:
        value = values.get(parameter.name or "")
        for each in value if isinstance(value, tuple | list) else [value]:
            if each is None or each is False:
                continue
            if isinstance(parameter, click.Argument):
                yield as_argument(each)
            elif each is True:
                yield parameter.opts[0]
            else:
                yield from (parameter.opts[0], str(each))


def _given() -> dict[str, Any]:
    context = click.get_current_context()
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def raes(command: Command) -> Command:
    """Add `--raes`. It goes above `options.trust`, so that no file or pipe has been read when it starts again."""

    @click.option("--raes", metavar="VERSION", help="Validate with this RAES release, fetched with pip if need be.")
    @functools.wraps(command)
    def with_raes(raes: str | None, **rest: Any) -> Any:
        if raes is not None and not fetching.is_supported("raes", raes):
            raise CasCode.USAGE(
                f"--raes takes a release number of three parts, {fetching.range_in_words('raes')}.",
                "Write it as in --raes 3.3.0.",
            )
        if raes is not None and rest.get("scheduler"):
            raise CasCode.USAGE(
                "--raes has no effect on a scheduler's workers.",
                "Install that release here and on the workers, or leave out --scheduler.",
            )
        if raes is not None and fetching.not_installed({"raes": raes}):
            environment = fetching.environment_with({"raes": raes})
            # This process becomes the other one, which so keeps its streams, signals and exit code.
            os.execve(sys.executable, [sys.executable, "-m", "evibag", *_words(_given())], environment)
        return command(**rest)

    return with_raes


def _repeatable(value: Any) -> Any:
    """What was given as a file and is none may be a secret itself, or a pipe that has been used up."""
    if isinstance(value, tuple):
        return tuple(map(_repeatable, value))
    if isinstance(value, Path) and not (os.path.isfile(value) or os.path.isdir(value)):
        return "FILE"
    return value


def command_under(release: str, **changed: Any) -> str:
    """The running command with `--raes` and these other changes to its parameters, ready to paste."""
    values = {name: _repeatable(value) for name, value in (_given() | changed).items()}
    return pasteable(["evibag", *_words(values | {"raes": release, "scheduler": None})])


def output_under(release: str, output: str, is_folder: bool) -> str:
    """Another name for an output, which is now taken and is never overwritten."""
    if is_folder:
        return f"{Path(output, f'raes-{release}')}/"
    path = Path(output)
    stem, tar, rest = path.name.rpartition(".tar") if ".tar" in path.name else (path.stem, path.suffix, "")
    return str(path.with_name(f"{stem}-raes-{release}{tar}{rest}"))


def _better_release(result: Exported) -> str | None:
    """The release that wrote the run, if another one found fault with it. It is the run's word, so it is checked."""
    named = result.written_with
    # A study names a release only for runs that were faulted.
    faulted = result.envelope.runs or any(row.code == Limitation.NONCONFORMING.code for row in result.limitations)
    if faulted and named and named != result.envelope.libraries["raes"] and fetching.is_supported("raes", named):
        return named
    return None


def advice(results: Sequence[Exported | Failed], output: str, is_folder: bool) -> Iterator[str]:
    """For each RAES release that wrote runs with nonconforming documents, the export that validates with it."""
    by_release: dict[str, list[Path]] = {}
    for result in results:
        if isinstance(result, Exported) and (release := _better_release(result)):
            by_release.setdefault(release, []).append(result.source)
    for release, sources in sorted(by_release.items()):
        runs = "The run" if len(results) == 1 else counted(len(sources), "run")
        yield f"{runs} named RAES {release} as the writer, and some documents fail under this one. To validate with it:"
        only = {} if len(sources) == len(results) else {"sources": tuple(sources)}
        yield f"  {command_under(release, output=output_under(release, output, is_folder), **only)}"
