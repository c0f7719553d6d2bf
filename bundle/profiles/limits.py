"""A bundle's limits. The writer and the verifier share them, so export never writes what verify refuses."""

from evibag.cas.base.errors import CasCode

PROFILE = "evibag.limits/v1"

MEMBERS = 2_000_000
MEMBER_BYTES = 1 << 40
TOTAL_BYTES = 1 << 50
DOCUMENT_BYTES = 256 << 20
SEAL_BYTES = 768 << 20  # A run's marker or attestation.
ENVELOPE_BYTES = 1 << 20
INVENTORY_BYTES = 4 << 30
ROW_BYTES = 256 << 20  # One line of the inventory, the limitations or a study's list of runs.
LIMITATION_ROWS = 64_000_000
SIGNATURES = 64
POINTER_DEPTH = 32  # The length of a chain of documents that each point to the next.
OCSF_ROW_BYTES = 1 << 20
OCSF_ROWS = 100_000_000


def require(amount: int, limit: int, what: str) -> None:
    """Refuse an amount over its limit. `what` names the amount, and begins the message."""
    if amount > limit:
        raise CasCode.LIMIT(f"{what} is {amount:,}; {PROFILE} allows {limit:,}.")
