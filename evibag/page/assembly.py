"""Building the page's HTML. The same bundle gives the same bytes, whatever its path.

Text from the bundle appears only in the escaped title, and in JSON with `<` escaped, which the script displays as text.
Captured content never appears. The Content Security Policy allows only the page's own script and style sheet.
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
from evibag.page.files import Inventory, Records, Section
from evibag.page.limitations import limitations_of, validation_of
from evibag.page.picture import Picture
from evibag.page.study import study_of
from evibag.page.summary import describe_run, run_title, summary_of

_SCRIPTS = (
    *("elements.js", "navigation.js", "listing.js", "inventory.js", "records.js", "limitations.js", "checks.js"),
    *("dictionary.js", "picture.js", "runs.js", "conditions.js", "history.js", "summary.js", "page.js"),
)


def _asset(name: str) -> str:
    return (pkgutil.get_data("evibag.page", f"browser/{name}") or b"").decode()


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _policy(script: str, style: str) -> str:
    return (
        f"default-src 'none'; script-src {_csp_hash(script)}; style-src {_csp_hash(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _run_data(bundle: Bundle) -> tuple[str, Section]:
    """The title and the data of a run's page. Each document is parsed once."""
    inventory = Inventory(bundle)
    records, picture = Records(inventory.numbers), Picture(bundle, inventory)
    for document in bundle.documents():
        inventory.add(document)
        records.add(document)
        picture.add(document)
    words, files, limitations = describe_run(bundle), inventory.table(), limitations_of(bundle, inventory)
    return run_title(words), {
        "run": words,
        "inventory": files,
        "limitations": limitations,
        "records": records.table(),
        "picture": picture.nodes(limitations),
    }


def _study_data(bundle: Bundle) -> tuple[str, Section]:
    """The title and the data of a study's page."""
    (title, study), inventory = study_of(bundle), Inventory(bundle)
    limitations = limitations_of(bundle, inventory)
    return title, {"study": study, "inventory": inventory.table(), "limitations": limitations}


def render(bundle: Bundle, found: Inspection, label: str | None) -> bytes:
    """The page of a verified bundle, as UTF-8. `label` is the run's label if it was opened inside a study."""
    title, data = _study_data(bundle) if bundle.verified.is_study else _run_data(bundle)
    data |= {
        "summary": summary_of(bundle, label),
        "checks": validation_of(bundle, found),
        "dictionary": bundle.dictionary(),
    }
    script, style = '"use strict";\n' + "".join(map(_asset, _SCRIPTS)), _asset("page.css")
    page = Template(_asset("page.html")).substitute(
        policy=_policy(script, style),
        title=html.escape(f"{printable(label)} · {title}" if label else title),
        style=style,
        script=script,
        data=json.dumps(data, default=vars, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return page.encode()
