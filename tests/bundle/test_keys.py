import pickle
import stat
import subprocess
from pathlib import Path

import pytest

import evibag
from evibag.bundle.trust.ed25519 import load_public_key, load_signing_key
from tests.bundles import refused, stored_bytes


@pytest.fixture
def make(program):
    def run(name, *arguments):
        return subprocess.run([program(name), *arguments], check=True, capture_output=True, text=True).stdout

    return run


AS_SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "comment": lambda text: b"# the lab's key\n\n" + text,
    "pasted": lambda text: b"".join(b"  " + line + b" \n" for line in text.splitlines()).rstrip(),
}


@pytest.mark.parametrize("tool", ["ssh-keygen", "openssl", "evibag"])
def test_the_keys_that_people_have(make, tool):
    if tool == "ssh-keygen":
        make(tool, "-q", "-t", "ed25519", "-N", "", "-C", "a comment, with spaces", "-f", "k")
        expected = make(tool, "-l", "-f", "k.pub").split()[1]
    elif tool == "openssl":
        make(tool, "genpkey", "-algorithm", "ed25519", "-out", "k")
        make(tool, "pkey", "-in", "k", "-pubout", "-out", "k.pub")
        expected = load_public_key(Path("k.pub")).fingerprint
    else:
        expected = evibag.keygen("k").fingerprint
        assert make("openssl", "pkey", "-in", "k", "-pubout") == Path("k.pub").read_text()
    for save in AS_SAVED.values():
        for name in ("k", "k.pub"):
            Path(f"saved-{name}").write_bytes(save(Path(name).read_bytes()))
        private, public = load_signing_key(Path("saved-k")), load_public_key(Path("saved-k.pub"))
        assert public.fingerprint == private.public.fingerprint == expected
        assert public.verifies(private.sign(b"message"), b"message")


@pytest.mark.parametrize("tool", ["ssh-keygen", "evibag"])
def test_a_passphrase_comes_from_a_file(run, make, cli, tool):
    Path("right").write_bytes(b"correct horse\r\n")
    Path("wrong").write_bytes(b"battery staple \n")
    if tool == "evibag":
        cli("keygen", "k", "--passphrase-file", "right")
    else:
        make(tool, "-q", "-t", "ed25519", "-a", "1", "-N", "correct horse", "-f", "k")
    assert "needs a passphrase" in cli("seal", "run", "--key", "k", code=2).err
    refusal = cli("seal", "run", "--key", "k", "--passphrase-file", "wrong", code=2).err
    assert "does not open 'k'. It begins or ends with a space" in refusal
    assert "staple" not in refusal
    cli("seal", "run", "--key", "k", "--passphrase-file", "right")
    cli("export", "run", "-o", "out.tar", "--trust", "k.pub")


def test_the_wrong_kind_of_key_is_named(key, make):
    make("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", "ec")
    Path("junk").write_text("hello")
    Path("utf16").write_bytes(Path("key.pub").read_text().encode("utf-16"))
    Path("two").write_bytes(Path("key.pub").read_bytes() * 2)
    for name, words in {
        "key": "is a private key",
        "ec.pub": "of type EC",
        "junk": "not a public",
        "utf16": "UTF-16",
        "two": "several",
    }.items():
        with refused("key.unusable", words):
            load_public_key(Path(name))
    for name, words in {"key.pub": "is a public key", "ec": "of type EC", "junk": "not a private"}.items():
        with refused("key.unusable", words):
            load_signing_key(Path(name))


def test_a_private_key_stays_private(bundle):
    assert stat.S_IMODE(Path("key").stat().st_mode) == 0o600
    assert Path("key").read_bytes().splitlines()[1] not in stored_bytes() + Path("bundle.tar").read_bytes()
    with pytest.raises(TypeError):
        pickle.dumps(load_signing_key(Path("key")))
    with refused("output.exists"):
        evibag.keygen("key")
