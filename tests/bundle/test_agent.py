"""Signing through a real ssh-agent, which each test starts on a socket of its own, and through faulty stand-ins."""

import os
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.trust import agent as protocol
from evibag.bundle.trust.keys import load_signing_key
from tests.bundles import refused
from tests.conftest import wait_until
from tools.study_builder import example_study


@pytest.fixture
def address(monkeypatch):
    """A path for the agent's socket. `tmp_path` may be too long for one."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", path := f"{folder}/agent")
        yield path


@pytest.fixture
def ssh_add(address, program):
    """Start an agent that holds the keys `other` and `me`, and declines every request for confirmation."""

    def add(*arguments):
        subprocess.run([program("ssh-add"), *arguments], check=True, capture_output=True)

    env = os.environ | {"SSH_ASKPASS": program("false"), "SSH_ASKPASS_REQUIRE": "force"}
    with subprocess.Popen([program("ssh-agent"), "-D", "-a", address], env=env, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            wait_until(lambda: os.path.exists(address))
            for name in ("other", "me"):
                subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
                add(name)
            yield add
        finally:
            process.terminate()


def test_every_command_gives_the_bytes_of_the_private_file(ssh_add, run, bundle, cli):
    os.rename("me", "private")
    for key in ("private", "me.pub"):
        os.mkdir(out := f"by-{key}")
        cli("seal", "run", "--key", key, "--attestation", f"{out}/run.dsse.json")
        cli("export", "run", "-o", f"{out}/run.tar", "--pin", run.pin, "--key", key)
        cli("study", "run", "-o", f"{out}/study.tar", "--pin", run.pin, "--key", key)
        evibag.sign("bundle.tar", f"{out}/both.tar", Trust.of(keys="key.pub"), key)
    for name in ("run.dsse.json", "run.tar", "study.tar", "both.tar"):
        assert Path("by-me.pub", name).read_bytes() == Path("by-private", name).read_bytes()
    cli("verify", "by-me.pub/both.tar", "--trust", "me.pub")


def test_a_batch_is_signed_for_its_workers_and_a_refusal_fails_each_run(ssh_add, command):
    study = example_study(Path("runs").absolute())
    pins = [word for run in study.runs.values() for word in ("--pin", run.pin)]
    export = ("export", "runs", *pins, "--withheld", "omit", "--key", "me.pub", "--jobs", "2", "--json")
    signed = command(*export, "-o", "signed/").json["results"]
    assert [len(evibag.verify(each["path"], Trust.of(keys="me.pub")).signers) for each in signed] == [1] * len(
        study.runs
    )
    ssh_add("-c", "me")
    failed = command(*export, "-o", "declined/", code=4).json["results"]
    assert [each["error"]["code"] for each in failed] == ["key.agent"] * len(study.runs)
    assert not list(Path().glob("declined/*"))


def test_a_public_key_in_any_form_names_the_agents_key(ssh_add):
    from cryptography.hazmat.primitives import serialization as forms

    line = Path("me.pub").read_bytes()
    pem = forms.load_ssh_public_key(line).public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    for text in (pem, b"\xef\xbb\xbf# mine\r\n" + line, b"me@example.org " + line, line + line):
        Path("saved").write_bytes(text)
        assert load_signing_key(Path("saved")).sign(b"message") == load_signing_key(Path("me")).sign(b"message")
    Path("saved").write_bytes(line + Path("other.pub").read_bytes())
    with refused("key.unusable", "lists 2 public keys"):
        load_signing_key(Path("saved"))


def test_a_key_that_is_not_loaded_or_is_declined_writes_nothing(ssh_add, run, cli):
    ssh_add("-d", "me")
    assert "does not hold its private half" in cli("seal", "run", "--key", "me.pub", code=2).err
    ssh_add("-c", "me")
    assert "refused to sign with 'me.pub'" in cli("seal", "run", "--key", "me.pub", code=4).err
    cli("export", "run", "-o", "out.tar", "--pin", run.pin, "--key", "me.pub", code=4)
    assert not Path("run.dsse.json").exists() and not Path("out.tar").exists()


def test_the_longest_message_is_the_agents_own_limit(ssh_add):
    key, longest = load_signing_key(Path("me.pub")), bytes(protocol.MESSAGE_BYTES - 64)
    assert key.sign(longest) == load_signing_key(Path("me")).sign(longest)
    with refused("key.unusable", "at most 256 KiB"):
        key.sign(longest + b"\0")


def test_without_an_agent(key, run, address, cli, monkeypatch):
    assert "Could not reach ssh-agent" in cli("seal", "run", "--key", "key.pub", code=4).err
    monkeypatch.delenv("SSH_AUTH_SOCK")
    assert "SSH_AUTH_SOCK names no agent" in cli("seal", "run", "--key", "key.pub", code=2).err


def string(data):
    return len(data).to_bytes(4) + data


@contextmanager
def faulty_agent(address, answer):
    """Serve an agent that lists `key`, and gives `answer` to a request to sign, or stays silent for None."""
    blob, asked = string(b"ssh-ed25519") + string(load_signing_key(Path("key")).public.raw), []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(kind := self.rfile.read(int.from_bytes(self.rfile.read(4)))[0])
            if kind == 11:
                self.wfile.write(string(b"\x0c\0\0\0\1" + string(blob) + string(b"")))
            elif answer is None:
                self.rfile.read()
            else:
                self.wfile.write(answer)

    with socketserver.UnixStreamServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (string(b"\x0e" + string(string(b"ssh-ed25519") + string(bytes(64)))), "does not verify"),
        (string(b"\x0e"), "does not verify"),
        (b"", "hung up"),
        (string(b"\x0e" + bytes(80))[:20], "hung up"),
        (b"HTTP/1.1 400 Bad Request\r\n", "does not speak"),
    ],
)
def test_a_wrong_answer_is_never_used(key, run, address, answer, words):
    with faulty_agent(address, answer), refused("key.agent", words):
        evibag.seal("run", "key.pub")
    assert not Path("run.dsse.json").exists()


def test_a_silent_agent_is_waited_for_once(key, address, monkeypatch):
    monkeypatch.setattr(protocol, "SIGN_SECONDS", 0.05)
    with faulty_agent(address, None) as asked:
        silent = load_signing_key(Path("key.pub"))
        for _ in range(2):
            with refused("key.agent", "did not answer"):
                silent.sign(b"message")
        wait_until(lambda: len(asked) > 1)
    assert asked == [11, 13]
