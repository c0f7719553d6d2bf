"""Write docs/codes.md from the tables in the source: `python -m tools.write_codes > docs/codes.md`."""

from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.errors import CasCode

_OPENING = """# Codes

Codes are stable. A diagnostic stops a command, and its message gives the cause. A limitation is disclosed in a bundle
that is exported all the same. [Sources](sources.md#diagnostics), [the catalogue](catalogue.md#citationcff),
[storage](storage.md#diagnostics) and [ALD bundles](ald.md#diagnostics) list their own.
"""


def page() -> str:
    diagnostics = sorted((*CasCode, *Code), key=lambda entry: entry.code)
    grave = ", ".join(f"`{entry.code}`" for entry in Limitation if entry.grave)
    return "\n".join(
        [
            _OPENING,
            f"## Limitations\n\nSummaries of many runs name the grave ones: {grave}.\n",
            "| Code | Meaning | Remedy |\n|---|---|---|",
            *(f"| `{entry.code}` | {entry.meaning} | {entry.remedy} |" for entry in Limitation),
            "\n## Diagnostics\n\n| Code | Exit | Remedy |\n|---|---|---|",
            *(f"| `{entry.code}` | {entry.exit_code} | {entry.remedy} |" for entry in diagnostics),
            "",
        ]
    )


if __name__ == "__main__":
    print(page(), end="")
