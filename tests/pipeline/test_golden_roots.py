"""The same evidence gives the same root for as long as the revision of the rules stays."""

import json
import shutil
from pathlib import Path

import pytest

import evibag
from evibag.bundle.profiles.registry import RULES
from tests.bundles import export
from tools.run_builder import example

GOLDEN = Path(__file__).with_name("golden_roots.json")
REQUESTS = (("include", ""), ("omit", "jsonl"), ("omit", "ocsf"), ("include", "jsonl parquet"))


def updated(golden, roots, rules):
    """The file after `--update-golden`. A released root moves only with the rules or a release that it records."""
    if rules > golden["rules"]:
        return {"rules": rules, "released": False, "roots": roots}
    moved = [
        name
        for name, old in golden["roots"].items()
        if name not in roots or (roots[name] != old and roots[name]["libraries"] == old["libraries"])
    ]
    if rules < golden["rules"] or (golden["released"] and moved):
        pytest.fail(
            f"Revision {golden['rules']} is released, and these roots would change: {', '.join(moved)}. "
            f"Undo the change, or raise RULES in bundle/profiles/registry.py above {golden['rules']}."
        )
    return golden | {"roots": roots}


def test_golden_roots(tmp_path, request):
    run, made = example(tmp_path / "run", withheld=True), {}
    for withheld, projections in REQUESTS:
        made[f"{withheld} {projections}".strip()] = export(
            run, "out/", withheld=withheld, projections=projections.split()
        )
    trust = evibag.Trust.of(pin=run.pin)
    made["study"] = first = evibag.study(run.path, "1.tar", trust, withheld="include", jobs=1)
    trust = evibag.Trust.of(pin=[run.pin, first.root])
    made["next version"] = evibag.study(run.path, "2.tar", trust, withheld="omit", follows=first.path, jobs=1)
    roots = {
        name: {"root": done.root, "digest": done.digest, "libraries": done.envelope.libraries}
        for name, done in made.items()
    }
    if request.config.getoption("--update-golden"):
        GOLDEN.write_text(json.dumps(updated(json.loads(GOLDEN.read_text()), roots, RULES), indent=2) + "\n")
    golden = json.loads(GOLDEN.read_text())
    assert (RULES, roots) == (golden["rules"], golden["roots"])


def test_released_roots_are_updated_only_with_the_rules_or_a_recorded_release():
    def roots(plain="a", tables="b", raes="8.1.0", pyarrow="27.0.0"):
        return {
            "plain": {"root": plain, "libraries": {"raes": raes}},
            "tables": {"root": tables, "libraries": {"raes": raes, "pyarrow": pyarrow}},
        }

    golden = {"rules": 3, "released": True, "roots": roots()}
    for new in (roots(), roots("c", "d", raes="8.2.0"), roots(tables="d", pyarrow="28.0.0"), roots() | {"more": {}}):
        assert updated(golden, new, 3) == golden | {"roots": new}
    for new, rules in ((roots("c"), 3), (roots("c", "d", pyarrow="28.0.0"), 3), ({}, 3), (roots(), 2)):
        with pytest.raises(pytest.fail.Exception, match="raise RULES"):
            updated(golden, new, rules)
    assert updated(golden, roots("c"), 4) == {"rules": 4, "released": False, "roots": roots("c")}
    assert updated(golden | {"released": False}, roots("c"), 3)["roots"] == roots("c")


def test_a_new_limitation_and_a_new_mapping_change_no_root(run, command, tmp_path):
    later = Path(shutil.copytree(Path(evibag.__file__).parent, "later/evibag", ignore=lambda *_: ["__pycache__"]))

    def add(file, after, line):
        before = (later / file).read_text()
        assert before.count(after) == 1
        (later / file).write_text(before.replace(after, f"{after}    {line}\n"))

    add("bundle/metadata/limitations.py", '`_Row` as attributes."""\n', 'DRIFT = _Row("clock.drift", "Drift.", "", "")')
    add("bundle/metadata/mappings.py", "\nMAPPINGS = (\n", 'MappingVersion("ndjson", 1),')
    mapping = (later / "stages/project/jsonl_v1.py").read_text()
    (later / "stages/project/ndjson_v1.py").write_text(mapping.replace('"jsonl', '"ndjson'))

    def exported(*flags):
        line = ("export", run.path, "-o", tmp_path / "out", "--pin", run.pin, "--json", *flags)
        return command(*line, cwd="later", code=None)

    today = export(run, "out/", projections="jsonl,ocsf,parquet")
    assert exported("--strict", "--allow", "clock.drift").code == 5
    assert exported("-p", "jsonl,ocsf,parquet").json["digest"] == today.digest
    with_new = exported("-p", "ndjson").json
    assert b"data/projections/ndjson/" in Path(with_new["path"]).read_bytes()
    said = command("reproduce", with_new["path"], "--pin", with_new["root"], code=4).err
    assert "ndjson@1" in said and "later evibag" in said
