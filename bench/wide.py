"""Every command on one shape, in turn with the same call from Python. Any of them can be timed alone."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from bench import bucket
from bench.measure import Figure, Trial, execute, in_turn, output_of, remove
from bench.ours import Evibag
from bench.rows import verdict
from tools.run_builder import Run

# `capture` needs about 60 GB of disk, so it runs only when it is named.
SHAPES = ("small", "tenth", "heavy", "sharing", "array", "failing", "ocsf", "copies", "versions", "document")
HEADINGS = ("Work", "Command", "Peak memory", "From Python", "Peak memory", "Python takes", "Target", "Met")
PYTHON_EXPORT = 1.2


@dataclass(frozen=True)
class Work:
    """In the command, `{name}` is the value that has that name in the call."""

    command: str | None
    call: str
    needs: tuple[str, ...] = ()
    """Made first, untimed, by the work in `_MAKERS`. `store` is a warm one; any other work finds it empty."""
    target: float | None = None


_PINNED, _TRUSTED = "evibag.Trust.of(pin=pin)", "evibag.Trust.of(keys=public)"
_FLAGS = "--key {key} -p jsonl,ocsf,parquet --store {store}"
_KEYWORDS = "projections='jsonl,ocsf,parquet', store=store"
_EXPORT = "export {run} -o {output} --pin {pin} " + _FLAGS
_CALL = f"evibag.export(run, output, {_PINNED}, key=key, {_KEYWORDS}"
_READING = f"""
with evibag.open(bundle, {_TRUSTED}) as opened:
    opened.table("evidence_records")
    sum(map(len, opened.content(next(opened.documents("experiment-evidence-record/v1")))))
    sum(1 for _ in opened.documents())
"""
_BUNDLE = ("bundle",)

COMMANDS = {
    "seal": Work("seal {run} --key {key} --attestation {output}", "evibag.seal(run, key, attestation=output)"),
    "export": Work(_EXPORT, f"{_CALL})", target=PYTHON_EXPORT),
    "export-again": Work(_EXPORT, f"{_CALL})", ("store",)),
    "export-zstd": Work(f"{_EXPORT} --compress zstd", f"{_CALL}, compress='zstd')", ("store",)),
    "plan": Work(
        "plan {run} --pin {pin} " + _FLAGS, f"evibag.plan(run, {_PINNED}, signed=True, {_KEYWORDS})", ("store",)
    ),
    "verify": Work("verify {bundle} --trust {public}", f"evibag.verify(bundle, {_TRUSTED})", _BUNDLE),
    "verify-deep": Work(
        "verify {bundle} --trust {public} --deep", f"evibag.verify(bundle, {_TRUSTED}, deep=True)", _BUNDLE
    ),
    "inspect": Work("inspect {bundle} --html {output}", "evibag.inspect(bundle, html=output)", _BUNDLE),
    "unpack": Work("unpack {bundle} {output} --trust {public}", f"evibag.unpack(bundle, output, {_TRUSTED})", _BUNDLE),
    "sign": Work(
        "sign {bundle} -o {output} --trust {public} --key {second}",
        f"evibag.sign(bundle, output, {_TRUSTED}, second)",
        _BUNDLE,
    ),
    "reproduce": Work("reproduce {bundle} --trust {public}", f"evibag.reproduce(bundle, {_TRUSTED})", _BUNDLE),
    "ls": Work("ls {bundle} --trust {public}", f"evibag.ls(bundle, {_TRUSTED})", _BUNDLE),
    "cat": Work(
        "cat {bundle} {largest} --trust {public}", f"sum(map(len, evibag.cat(bundle, largest, {_TRUSTED})))", _BUNDLE
    ),
    "open": Work(None, _READING, _BUNDLE),
    "open-lazily": Work(
        None, f"with evibag.open(bundle, {_TRUSTED}, lazy=True) as opened: opened.table('runs')", _BUNDLE
    ),
    "edition": Work(
        "export {bundle} -o {output} --trust {public} --omit content " + _FLAGS,
        f"evibag.export(bundle, output, {_TRUSTED}, omit='content', key=key, {_KEYWORDS})",
        _BUNDLE,
        PYTHON_EXPORT,
    ),
    "diff": Work("diff {bundle} {edition}", "evibag.diff(bundle, edition)", ("bundle", "edition")),
    "study": Work(
        "study {run} -o {output} --pin {pin} --key {key} --store {store}",
        f"evibag.study(run, output, {_PINNED}, key=key, store=store)",
    ),
    "deposit": Work(
        "deposit {study} {output} --trust {public} --publish internal --publish undeclared",
        f"evibag.deposit(study, output, {_TRUSTED}, publish=['internal', 'undeclared'])",
        ("study",),
    ),
    "push": Work("push {bundle} {url} --trust {public}", f"print(evibag.push(bundle, url, {_TRUSTED}).url)", _BUNDLE),
    "pull": Work("pull {url} -o {output} --trust {public}", f"evibag.pull(url, output, {_TRUSTED})", _BUNDLE),
}
_MAKERS = {"store": "export", "bundle": "export", "edition": "edition", "study": "study"}


class Wide:
    """One run, and an empty folder to work in."""

    def __init__(self, run: Run, work: Path, keys: tuple[Path, Path], evibag: Evibag) -> None:
        self._evibag = evibag
        self._work, self._store, self._output = work, work / "store", work / "output"
        files = (path for path in run.path.rglob("*") if path.is_file() and path.name != "seal.json")
        self._values: dict[str, object] = {
            "run": run.path,
            "pin": run.pin,
            "largest": max(files, key=lambda path: path.stat().st_size).relative_to(run.path),
            "key": keys[0],
            "public": f"{keys[0]}.pub",
            "second": keys[1],
            "url": bucket.URL,
        } | {name: work / name for name in ("output", *_MAKERS)}
        self._warm = False

    def _make(self, name: str) -> None:
        if self._warm if name == "store" else (self._work / name).exists():
            return
        maker = _MAKERS[name]
        remove(self._store, self._output)
        execute(self._evibag.command(*_words(COMMANDS[maker], self._values)))
        self._keep(maker)

    def _keep(self, command: str) -> None:
        """What a command has just left may be what a later one needs."""
        self._warm = command == "export"
        for name, maker in _MAKERS.items():
            if maker == command and name != "store":
                self._output.rename(self._work / name)

    def _trials(self, command: str, evibag: Evibag) -> list[Trial]:
        work, values = COMMANDS[command], self._values
        if command == "pull":
            values = values | {"url": output_of(evibag.python(COMMANDS["push"].call, **values))}

        def prepare() -> None:
            remove(self._output)
            if "store" not in work.needs:
                remove(self._store)
            if command == "push":
                bucket.empty(evibag)

        lines = [evibag.command(*_words(work, values))] if work.command else []
        return [Trial(line, prepare, memory=True) for line in (*lines, evibag.python(work.call, **values))]

    def measure(self, command: str, repeats: int) -> list[Figure]:
        """The command's figure, if there is a command, and then Python's."""
        for name in (needs := COMMANDS[command].needs):
            self._make(name)
        self._warm = "store" in needs
        with (
            bucket.serving(self._work / "minio", self._evibag)
            if command in ("push", "pull")
            else nullcontext(self._evibag) as evibag
        ):
            figures = in_turn(self._trials(command, evibag), repeats)
        if command in _MAKERS.values():
            self._keep(command)
        return figures


def _words(work: Work, values: dict[str, object]) -> list[str]:
    return [word.format_map(values) for word in (work.command or "").split()]


def cells(command: str, figures: list[Figure], scale: float) -> tuple[str, ...]:
    shown = [text for each in figures for text in (f"{each.seconds:.2f} s", f"{each.megabytes:.0f} MB")]
    if len(figures) == 1:
        return (command, "", "", *shown, "", "", "")
    ratio, target = figures[1].seconds / figures[0].seconds, COMMANDS[command].target
    judged = (f"at most {target:g}x", verdict([ratio <= target], scale)) if target else ("", "")
    return (command, *shown, f"{ratio:.2f}x", *judged)
