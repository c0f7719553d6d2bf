"""The catalogue's parsers, each as a function of bytes with its seeds, for the seeded tests and for atheris.

A target may return or raise `EvibagError`. Anything else is a fault, and so is a catalogue that does not parse.
"""

import json

import yaml

from evibag.stages.catalogue.about import read_citation
from tests.catalogue.deposits import ABOUT, FULL_CITATION, FULL_RAI, catalogue


def _written(name):
    def target(data):
        files = catalogue(ABOUT | {name: data})
        title = read_citation(data if name == "CITATION.cff" else ABOUT["CITATION.cff"]).work.title
        assert title and yaml.safe_load(files.pop("README.md").split("\n---\n")[0])["pretty_name"] == title
        assert all(json.loads(text) for text in files.values())

    return target


def targets():
    return {
        "citation": (_written("CITATION.cff"), [ABOUT["CITATION.cff"], FULL_CITATION]),
        "rai": (_written("rai.json"), [ABOUT["rai.json"], FULL_RAI]),
    }
