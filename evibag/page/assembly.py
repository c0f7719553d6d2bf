"""Putting the page together. The same bundle gives the same bytes, wherever it is and whatever its name.

Whatever comes from the bundle enters only as JSON without a `<`, which the script shows as text.
The policy admits this one script and this one style sheet, by their hashes, and nothing else.
"""

from __future__ import annotations

import base64
import hashlib
import json
import pkgutil
from string import Template

from evibag.bundle.reader.members import Bundle
from evibag.bundle.reader.summary import Inspection
from evibag.page.inventory import Inventory
from evibag.page.picture import Picture
from evibag.page.places import disclosures_of
from evibag.page.summary import facts_of

_SCRIPTS = ("elements.js", "listing.js", "inventory.js", "limitations.js", "dictionary.js", "picture.js", "page.js")


def _text(name: str) -> str:
    return (pkgutil.get_data("evibag.page", name) or b"").decode()


def _admitted(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _policy(script: str, style: str) -> str:
    return (
        f"default-src 'none'; script-src {_admitted(script)}; style-src {_admitted(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _data(bundle: Bundle, found: Inspection) -> str:
    inventory, picture = Inventory(bundle), Picture(bundle)
    for document in bundle.documents():
        inventory.add(document)
        picture.add(document)
    validation = bundle.validation()
    data = {
        "root": bundle.root,
        "facts": facts_of(found.verified),
        "holdings": found.holdings,
        "validation": {"raes": validation["raes"], "scope": validation["scope"], "checks": found.checks},
        "limitations": disclosures_of(bundle, inventory.numbers),
        "picture": picture.nodes(found.holdings),
        "inventory": inventory.table(),
        "dictionary": bundle.dictionary(),
    }
    return json.dumps(data, default=vars, separators=(",", ":")).replace("<", "\\u003c")


def render(bundle: Bundle, found: Inspection) -> bytes:
    script, style = '"use strict";\n' + "".join(map(_text, _SCRIPTS)), _text("page.css")
    page = Template(_text("page.html"))
    return page.substitute(
        policy=_policy(script, style), style=style, script=script, data=_data(bundle, found)
    ).encode()
