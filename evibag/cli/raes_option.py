"""`--raes VERSION`: running the same command under another RAES release, and suggesting that after an export."""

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
from evibag.cas.base.arguments import Url, as_argument, pasteable
from evibag.cas.base.errors import CasCode
from evibag.cli.options import Command
from evibag.pipeline.export import Exported
from evibag.sources.discovery import Failed


def _words(values: Mapping[str, Any]) -> Iterator[str]:
    """Yield the arguments that would call the running command with these parameter values."""
    context = click.get_current_context()
    yield from context.command_path.split()[1:]
    for parameter in context.command.params:
        value = values.get(parameter.name or "")
        for each in value if isinstance(value, tuple | list) else [value]:
            if each is None or each is False:
                continue
            if isinstance(parameter, click.Argument):
                yield each.address if isinstance(each, Url) else as_argument(each)
            elif each is True:
                yield parameter.opts[0]
            else:
                yield from (parameter.opts[0], each.address if isinstance(each, Url) else str(each))


def _given() -> dict[str, Any]:
    """Return the running command's parameters that the user typed, leaving out defaults."""
    context = click.get_current_context()
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _switch_to(release: str, scheduler: str | None) -> None:
    """Replace this process by the same command under that RAES release, unless it is the installed one."""
    from evibag.releases.fetching import environment_with, is_supported, not_installed, range_in_words

    if not is_supported("raes", release):
        raise CasCode.USAGE(
            f"--raes takes a release number of three parts, {range_in_words('raes')}.",
            "Write it as in --raes 3.3.0.",
        )
    if scheduler:
        raise CasCode.USAGE(
            "--raes has no effect on a scheduler's workers.",
            "Install that release here and on the workers, or leave out --scheduler.",
        )
    if not_installed({"raes": release}):
        environment = environment_with({"raes": release})
        # With exec, the new command keeps this one's streams and signals, and gives its own exit code.
        os.execve(sys.executable, [sys.executable, "-m", "evibag", *_words(_given())], environment)


def raes(command: Command) -> Command:
    """Add `--raes`. Put it above `options.trust`, so that no pipe has been read when the command starts again."""

    @click.option("--raes", metavar="VERSION", help="Validate with this RAES release, fetched with pip if need be.")
    @functools.wraps(command)
    def with_raes(raes: str | None, **rest: Any) -> Any:
        if raes is not None:
            _switch_to(raes, rest.get("scheduler"))
        return command(**rest)

    return with_raes


def _repeatable(value: Any) -> Any:
    """Replace by `FILE` any path that names no file or folder: it may be a secret itself, or a used-up pipe."""
    if isinstance(value, tuple):
        return tuple(map(_repeatable, value))
    if isinstance(value, Path) and not (os.path.isfile(value) or os.path.isdir(value)):
        return "FILE"
    if isinstance(value, Url):
        return value.public if value.public == value.address else "URL"
    return value


def _command_under(release: str, **changed: Any) -> str:
    """Return the running command, ready to paste, with `--raes release` and the `changed` parameters."""
    values = {name: _repeatable(value) for name, value in (_given() | changed).items()}
    return pasteable(["evibag", *_words(values | {"raes": release, "scheduler": None})])


def _output_under(release: str, output: str, is_folder: bool) -> str:
    """Return a name for the second export's output, since the first is never overwritten."""
    if is_folder:
        return f"{Path(output, f'raes-{release}')}/"
    path = Path(output)
    stem, tar, rest = path.name.rpartition(".tar") if ".tar" in path.name else (path.stem, path.suffix, "")
    return str(path.with_name(f"{stem}-raes-{release}{tar}{rest}"))


def _better_release(result: Exported) -> str | None:
    """Return the RAES release that the run says wrote it, if it can be fetched and the one in use found faults."""
    named = result.written_with
    # A study has `written_with` only if some of its runs have nonconforming documents.
    nonconforming = result.envelope.runs or any(row.code == Limitation.NONCONFORMING.code for row in result.limitations)
    if not (nonconforming and named and named != result.envelope.libraries["raes"]):
        return None
    from evibag.releases.fetching import is_supported

    return named if is_supported("raes", named) else None


def advice(results: Sequence[Exported | Failed], output: str, is_folder: bool) -> Iterator[str]:
    """Suggest the export under each RAES release that wrote runs whose documents do not conform to this one."""
    by_release: dict[str, list[Path]] = {}
    for result in results:
        if isinstance(result, Exported) and (release := _better_release(result)):
            by_release.setdefault(release, []).append(result.source)
    for release, sources in sorted(by_release.items()):
        runs = "The run" if len(results) == 1 else counted(len(sources), "run")
        yield f"{runs} named RAES {release} as the writer, and some documents fail under this one. To validate with it:"
        only = {} if len(sources) == len(results) else {"sources": tuple(sources)}
        yield f"  {_command_under(release, output=_output_under(release, output, is_folder), **only)}"
