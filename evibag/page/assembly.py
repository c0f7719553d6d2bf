"""Putting the page together. The same bundle gives the same bytes, wherever it is and whatever its name.

Whatever comes from the bundle enters only as the escaped title, or as JSON without a `<`, which the script shows
as text. No captured content enters at all.
The policy admits this one script and this one style sheet, by their hashes, and nothing else.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
import pkgutil
from string import Template

from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.inspection import Inspection
from evibag.cas.base.errors import printable
from evibag.page.files import Inventory, Records
from evibag.page.limitations import limitations_of, validation_of
from evibag.page.picture import Picture
from evibag.page.study import study_of, study_title
from evibag.page.summary import own_words_of, run_title, summary_of

_SCRIPTS = (
    *("elements.js", "travel.js", "listing.js", "inventory.js", "records.js", "limitations.js", "checks.js"),
    *("dictionary.js", "picture.js", "runs.js", "conditions.js", "summary.js", "page.js"),
)


def _text(name: str) -> str:
    return (pkgutil.get_data("evibag.page", f"browser/{name}") or b"").decode()


def _admitted(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _policy(script: str, style: str) -> str:
    return (
        f"default-src 'none'; script-src {_admitted(script)}; style-src {_admitted(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _of_a_run(bundle: Bundle) -> tuple[str, dict[str, object]]:
    inventory, picture = Inventory(bundle), Picture(bundle)
    records = Records(inventory.numbers)
    for document in bundle.documents():
        inventory.add(document)
        records.add(document)
        picture.add(document)
    words, files, limitations = own_words_of(bundle), inventory.table(), limitations_of(bundle, inventory)
    return run_title(words), {
        "run": words,
        "inventory": files,
        "limitations": limitations,
        "records": records.table(),
        "picture": picture.nodes(files, limitations),
    }


def _of_a_study(bundle: Bundle) -> tuple[str, dict[str, object]]:
    study, inventory = study_of(bundle), Inventory(bundle)
    limitations = limitations_of(bundle, inventory)
    return study_title(study), {"study": study, "inventory": inventory.table(), "limitations": limitations}


def render(bundle: Bundle, found: Inspection, label: str | None) -> bytes:
    title, data = _of_a_study(bundle) if bundle.verified.is_study else _of_a_run(bundle)
    data |= {
        "summary": summary_of(bundle, label),
        "checks": validation_of(bundle, found),
        "dictionary": bundle.dictionary(),
    }
    script, style = '"use strict";\n' + "".join(map(_text, _SCRIPTS)), _text("page.css")
    page = Template(_text("page.html")).substitute(
        policy=_policy(script, style),
        title=html.escape(f"{printable(label)} · {title}" if label else title),
        style=style,
        script=script,
        data=json.dumps(data, default=vars, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return page.encode()
