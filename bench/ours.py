"""How an evibag is started: its command, or a call from Python in a new process."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Line

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Evibag:
    programs: Path
    prefix: Line
    """An `env` command that gives it its settings."""

    def command(self, *words: object) -> Line:
        return [*self.prefix, self.programs / "evibag", *words]

    def python(self, code: str, **values: object) -> Line:
        """Run `code` with `evibag` imported, and each of `values` as a string of that name."""
        names = "".join(f"{name} = {str(value)!r}\n" for name, value in values.items())
        return [*self.prefix, self.programs / "python", "-P", "-c", f"import evibag\n{names}{code}"]


# This checkout, whichever one the environment was installed from.
OURS = Evibag(Path(sys.executable).parent, ("env", f"PYTHONPATH={ROOT}"))
