"""A secret that is given in place of a name is never repeated, and never names a file."""

import base64
import os
import random
import re
import subprocess
import sys
import traceback

import click
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import evibag
from evibag.cas.base.errors import shown
from evibag.cas.base.secret_text import secret_in
from evibag.cli.main import evibag as root_command

_KEY = Ed25519PrivateKey.from_private_bytes(random.Random(1).randbytes(32))
# Without slashes the text is one name, too long for a file, whatever OpenSSH's random check number is.
PEM, SSH = (
    _KEY.private_bytes(forms.Encoding.PEM, form, forms.NoEncryption()).decode().replace("/", "+")
    for form in (forms.PrivateFormat.PKCS8, forms.PrivateFormat.OpenSSH)
)
SECRETS = {
    "pem": PEM,
    "openssh": SSH,
    "escaped": SSH.replace("\n", "\\n"),
    "body": PEM.splitlines()[1],
    "openssh body": "\n".join(SSH.splitlines()[1:-1]),
    "encoded again": base64.b64encode(PEM.encode()).decode(),
    "seed": base64.b64encode(_KEY.private_bytes_raw()).decode(),
    "token": "hf_" + "inventedtoken" * 3,
    "url": "ftp://user:inventedpassword@example.org/a.tar",
    "slash in the password": "s3://user:inventedpassword/x@bucket/a",
    "signed url": "s3://example.org/a.tar?X-Amz-Signature=inventedsignature",
}


def assert_kept(secret, said):
    said += " ".join(os.listdir())
    assert not [piece for piece in re.findall(r"[A-Za-z0-9]{12}", secret) if piece in said], said


def _places(command=root_command, path=()):
    """The start of a command line for each positional and each flag that takes a value."""
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _places(command.get_command(context, name), (*path, name))
    yield path
    for option in command.params:
        if isinstance(option, click.Option) and not option.is_flag:
            yield (*path, option.opts[-1])


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_no_command_repeats_a_secret(cli, secret):
    for place in _places():
        lines = [[*place, secret], [*place, *secret.split()]]
        if place and place[-1].startswith("--"):
            lines.append([*place[:-1], f"{place[-1]}={secret}"])
        for line in lines:
            done = cli(*line, "--json", code=2)
            assert "neither used nor shown" in done.json["error"]["message"]
            assert_kept(secret, done.out + done.err)


@pytest.mark.parametrize(
    "line",
    [
        "seal run --key key --passphrase-file correct horse",
        "seal run --key key --passphrase-file=correct",
        "keygen new --passphrase-file correct horse",
        "keygen new --passphrase correct horse",
        "keygen new correct horse",
        "seal run --key " + "c0ffee12" * 8,
    ],
)
def test_a_passphrase_or_a_bare_key_is_not_repeated(cli, key, line):
    done = cli(*line.split(), "--json", code=2)
    assert not re.search("correct|horse|c0ffee", done.out + done.err)


def test_the_remedy_works(run, key):
    line = f'"{sys.executable}" -m evibag seal run --key <(printf %s "$NAME")'
    subprocess.run(["bash", "-c", line], env=os.environ | {"NAME": key.private.read_text()}, check=True)


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_the_library_repeats_no_secret(bundle, run, secret):
    trust, pinned = evibag.Trust.of(keys="key.pub"), evibag.Trust.of(pin=run.pin)
    calls = [
        lambda: evibag.keygen(secret),
        lambda: evibag.Trust.of(keys=secret),
        lambda: evibag.Trust.of(pin=secret),
        lambda: evibag.Trust.of(pin_file=secret),
        lambda: evibag.seal("run", key=secret),
        lambda: evibag.export(secret, "a.tar", pinned),
        lambda: evibag.seal_many([secret], key="key"),
        lambda: evibag.export_many([secret], "out", pinned),
        lambda: evibag.export("run", secret, pinned),
        lambda: evibag.export("run", "a.tar", pinned, key=secret),
        lambda: evibag.export("run", "a.tar", pinned, store=secret),
        lambda: evibag.export("run", "a.tar", pinned, projections=secret),
        lambda: evibag.verify("bundle.tar", trust, trust_source=secret),
        lambda: evibag.unpack("bundle.tar", secret, trust),
        lambda: evibag.inspect("bundle.tar", html=secret),
        lambda: evibag.pull(secret, "a.tar", trust),
    ]
    for call in calls:
        with pytest.raises(evibag.EvibagError) as caught:
            call()
        assert_kept(secret, "".join(traceback.format_exception(caught.type, caught.value, None)))


@pytest.mark.parametrize("secret", [PEM, SSH], ids=["short", "long"])
def test_the_library_repeats_no_secret_that_is_given_as_its_input(key, secret):
    trust = evibag.Trust.of(keys="key.pub")
    for call, *more in [
        (evibag.inspect,),
        (evibag.diff, secret),
        *((call, "key") for call in (evibag.seal, evibag.seal_many)),
        *((call, trust) for call in (evibag.verify, evibag.open, evibag.ls, evibag.reproduce)),
        *((call, "out", trust) for call in (evibag.export, evibag.study, evibag.deposit, evibag.unpack)),
        (evibag.sign, "out", trust, "key"),
    ]:
        with pytest.raises(evibag.EvibagError) as caught:
            call(secret, *more)
        assert_kept(secret, str(caught.value))


@pytest.mark.parametrize("line", [[PEM], ["a.tar", "--trust", *SSH.split()], ["a.tar", "--token=inventedpassword"]])
def test_the_standalone_verifier_repeats_no_secret(line):
    program = "from evibag.bundle.verify_command import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *line, "--json"], capture_output=True, text=True)
    assert done.returncode == 2 and '"usage"' in done.stdout
    assert_kept(" ".join(line), done.stdout + done.stderr)


@pytest.mark.parametrize(
    "name",
    [
        "keys/lab",
        "/Users/Someone/Documents/MyExperimentRuns/TechVault2026/RunA",
        "runs/20260301T120000Z-3f9c2a7be41d4c0f9a51e6d2b7c8a901",
        "runs/01HZX3K9QW5T7B2M8N4V6C0DEF-trial",
        "/tmp/tmp.Xk3jF9aBcD/hf_home/begin-end",
        "s3://bucket/2026-03-01T12:00@site/a.tar",
        "tcp://scheduler:8786",
        "sha256:" + "3f9c2a7b" * 8,
    ],
)
def test_an_ordinary_name_is_shown(name):
    assert shown(name) == f"'{name}'"


def test_a_mistyped_path_is_named(cli, run, key):
    assert "'kye'" in cli("seal", "run", "--key", "kye", code=2).err
    assert "'run/pass'" in cli("seal", "run", "--key", "key", "--passphrase-file", "run/pass", code=2).err
    assert "'b.tar'" in cli("keygen", "a", "b.tar", code=2).err


def test_a_folder_with_a_random_name_can_be_used(cli):
    os.mkdir(folder := "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms")
    cli("keygen", f"{folder}/lab")
    assert sorted(os.listdir(folder)) == ["lab", "lab.pub"]


def test_nearly_every_random_token_is_recognised():
    generator = random.Random(0)
    tokens = [base64.b64encode(generator.randbytes(30)).decode() for _ in range(2000)]
    assert sum(secret_in(token) is None for token in tokens) < 20
