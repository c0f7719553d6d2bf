"""Settings for a process that is evibag's own: the command, or a worker. Never for a program that calls the library."""

import gc
import sys


def tune() -> None:
    # An export makes millions of small objects and almost no cycles.
    gc.set_threshold(200_000, 20, 100)
    # pyarrow loads these two if they are installed, which takes half a second. Nothing here has a use for them.
    for name in ("numpy", "pandas"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
