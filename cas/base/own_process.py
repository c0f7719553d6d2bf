"""Settings for a process that is evibag's own: the command, or a worker. Never for a program that calls the library."""

import gc
import os
import sys


def tune() -> None:
    # An export makes millions of small objects and almost no cycles.
    gc.set_threshold(200_000, 20, 100)
    # Arrow's own allocator takes huge pages, which add about 20 MB to the benchmark's OCSF row.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # pyarrow loads these two if they are installed, which takes half a second. Nothing here has a use for them.
    for name in ("numpy", "pandas"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
