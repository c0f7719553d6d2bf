"""Three versions of one small study, which between them have every kind of change."""

import shutil

import evibag
from tests.bundles import ANYONE
from tests.conftest import REPO
from tools.study_builder import study_run

EARLY_REASON = "Die Uhr ging falsch: 5 µs."
REASON = '</script><b>Bad</b> | `clock` [x](y) "drift"\n# Two\x1b[2J\u202e ' + "long " * 100 + "end"
ESCAPED_REASON = REASON.replace("\n", "\\n").replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


def three_versions(folder):
    """Write 1.tar, 2.tar and 3.tar into `folder`, and return the three studies.

    1 withdraws `early` and lacks `lost`. 2 changes nothing. 3 adds `new`, reruns `bad`, and renames `old-name`.
    """
    runs = folder / "runs"
    for number, label in enumerate(("bad", "early", "kept", "lost", "old-name")):
        study_run(runs / label, label, "high", 40 + number)
    (runs / "lost/seal.json").unlink()
    options = {"incomplete": True, "jobs": 1, "store": folder / "store"}
    options["add"] = [REPO / "docs/example-study/CITATION.cff"]
    first = evibag.study(runs, folder / "1.tar", ANYONE, withdraw={"early": EARLY_REASON}, **options)
    shutil.rmtree(runs / "early")
    second = evibag.study(runs, folder / "2.tar", ANYONE, follows=first.path, **options)
    shutil.rmtree(runs / "bad")
    study_run(runs / "bad", "bad", "high", 50)
    study_run(runs / "new", "new", "high", 51)
    (runs / "old-name").rename(runs / "new-name")
    third = evibag.study(runs, folder / "3.tar", ANYONE, follows=second.path, withdraw={"bad": REASON}, **options)
    return first, second, third
