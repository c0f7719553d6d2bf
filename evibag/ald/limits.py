"""The caps. Exceeding one is an error, never a reason to truncate.

The format's description and the app's validator differ. `READ` admits what either of them does,
and `WRITE` only what both do.
"""

from dataclasses import dataclass, replace

from evibag.cas.base.errors import CasCode


@dataclass(frozen=True)
class Limits:
    bundle: int = 48 << 20
    bundle_v1: int = 48 << 20
    network: int = 4 << 20
    track: int = 1 << 20
    game_file_expanded: int = 4 << 20
    recipe: int = 32 << 10
    receipt: int = 512 << 10
    history_rows: int = 2_000
    archive: int = 32 << 20
    archive_expanded: int = 256 << 20
    archive_members: int = 192 << 20
    analysis_json: int = 512 << 10
    winner: int = 4 << 20
    descriptor_rows: int = 128_000
    descriptor_row: int = 64 << 10
    stars: bool = True


READ = Limits()
WRITE = replace(READ, bundle_v1=8 << 20, history_rows=1_000, winner=1 << 20, stars=False)

REMEDY = "The format fixes this limit, and nothing is cut to fit. Use a smaller run or file."


def require(amount: int, limit: int, what: str, unit: str = "bytes") -> None:
    if amount > limit:
        raise CasCode.LIMIT(f"{what} has {amount:,} {unit}; the limit is {limit:,}.", REMEDY)
