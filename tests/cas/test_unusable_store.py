"""Whatever makes the default cache folder unusable, the error names --store, and --store works."""

import errno
import os
import pwd
from pathlib import Path

import pytest


def a_file(patch):
    Path("home").touch()


def a_broken_link(patch):
    os.symlink("unmounted", "home")


def refusing(number, under):
    """Permissions do not bind root, as whom CI may run, so the refusal is injected."""

    def arrange(patch):
        mkdir = os.mkdir

        def refuse(path, *rest, **options):
            if under in os.fspath(path):
                raise OSError(number, "refused")
            mkdir(path, *rest, **options)

        patch.setattr(os, "mkdir", refuse)

    return arrange


def no_home(patch):
    patch.delenv("HOME")
    patch.setattr(pwd, "getpwuid", {}.__getitem__)


def someone_elses(patch):
    patch.setattr(os, "geteuid", lambda: os.getuid() + 1)


CAUSES = {
    "a file": (a_file, "a file or a broken link"),
    "a broken link": (a_broken_link, "a file or a broken link"),
    "unwritable": (refusing(errno.EACCES, "/.cache"), "permission denied"),
    "read-only": (refusing(errno.EROFS, "evibag/work/"), "read-only"),
    "full": (refusing(errno.ENOSPC, "evibag/objects/"), "no space"),
    "no home": (no_home, "HOME"),
    "someone else's": (someone_elses, "another user"),
}


@pytest.mark.parametrize(("arrange", "words"), CAUSES.values(), ids=CAUSES)
def test_the_cause_and_the_flag_are_named(run, cli, monkeypatch, arrange, words):
    monkeypatch.delenv("EVIBAG_STORE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    arrange(monkeypatch)
    error = cli("export", "run", "-o", "a.tar", "--pin", run.pin, "--json", code=4).json["error"]
    assert words in error["message"] and "--store" in error["hint"]
    assert not os.path.exists("~")
    if arrange is not someone_elses:
        cli("export", "run", "-o", "a.tar", "--pin", run.pin, "--store", "mine")
