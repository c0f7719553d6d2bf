import pickle
import stat
import subprocess
from pathlib import Path

import pytest

import evibag
from evibag.bundle.trust.keys import load_signing_key, read_public_keys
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
        expected = read_public_keys(Path("k.pub"))[0].fingerprint
    else:
        expected = evibag.keygen("k").fingerprint
        assert make("openssl", "pkey", "-in", "k", "-pubout") == Path("k.pub").read_text()
    for save in AS_SAVED.values():
        for name in ("k", "k.pub"):
            Path(f"saved-{name}").write_bytes(save(Path(name).read_bytes()))
        private, (public,) = load_signing_key(Path("saved-k")), read_public_keys(Path("saved-k.pub"))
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
    for name, words in {
        "key": "is a private key",
        "ec.pub": "of type 'ecdsa",
        "junk": "not a public",
        "utf16": "UTF-16",
    }.items():
        with refused("key.unusable", words):
            read_public_keys(Path(name))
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


@pytest.fixture
def team(make):
    """Public keys, as text: the OpenSSH keys `a`, `b` and `ec`, and the PEM keys `pem` and `ecpem`."""
    for name, kind in (("a", "ed25519"), ("b", "ed25519"), ("ec", "ecdsa")):
        make("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", name)
    evibag.keygen("pem")
    texts = {name: Path(f"{name}.pub").read_text().strip() for name in ("a", "b", "ec", "pem")}
    return texts | {"ecpem": make("ssh-keygen", "-e", "-m", "PKCS8", "-f", "ec.pub").strip()}


def test_a_list_gives_the_keys_that_it_vouches_for(team):
    lists = {
        "{ec}\n{a}\n{b}\n": "a b",
        "{ecpem}\n{pem}{pem}\n{a}": "pem a",
        'restrict,command="echo \\"x\\" {b}",from="10.*" {a} the lab\'s "key\n': "a",
        'one@example.org,two@example.org namespaces="git,file" {a}\nssh-team\t{b}': "a b",
        "{ec} {b}\n# {b}\n{a}": "a",
        "{b}\n@revoked * {b}\n{a}": "a",
        "*@example.org cert-authority {b}\n{a}": "a",
        'one namespaces="git" {a}\ntwo NAMESPACES="git,evi*" {b}': "b",
        'one namespaces="*,!file" {a}\ntwo valid-after="20200101",namespaces="*,!git" {b}': "b",
        'one namespaces="" {a}\ntwo namespaces="[f]ile" {a}\nthree namespaces=git {a}\n{b}': "b",
        'x valid-before="20200101" {b}\nx valid-after="20200101Z",valid-before="29990101" {a}': "a",
        'x VALID-AFTER="299901011200" {b}\nexpiry-time="20200101" {b}\n{a}': "a",
    }
    for text, names in lists.items():
        expected = {load_signing_key(Path(name)).public for name in names.split()}
        for save in AS_SAVED.values():
            Path("list").write_bytes(save(text.format(**team).encode()))
            assert set(read_public_keys(Path("list"))) == expected, text


def test_a_list_that_cannot_serve_says_why(team):
    lists = {
        "{a}\n\n" + team["b"][:-8]: "line 3",
        "{a}{b}": "line 1",
        "member\0\n{a}\n": "binary",
        "{a}\n" + team["pem"][:60]: "line 2",
        'x valid-before="soon" {a}': "line 1",
        'x valid-before="20200101" {a}\n{ecpem}': "type EC; a key that has expired",
        "{a}\n" + Path("b").read_text(): "private key",
    }
    for text, words in lists.items():
        Path("list").write_text(text.format(**team))
        with refused("key.unusable", words):
            read_public_keys(Path("list"))


def test_both_trust_flags_take_a_list(run, team, cli):
    Path("team").write_text("\n".join(team.values()))
    cli("seal", "run", "--key", "a")
    cli("export", "run", "-o", "out.tar", "--trust", "team", "--key", "b")
    verified = evibag.verify("out.tar", evibag.Trust.of(keys=["team", "b.pub"]), trust_source="team")
    a, b = (load_signing_key(Path(name)).public.fingerprint for name in "ab")
    assert (verified.signers, verified.source_signers) == ((b,), (a,))
