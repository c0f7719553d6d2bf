"""Signing with an Ed25519 key that ssh-agent holds, by the SSH agent protocol.

A message is a string: a 32-bit length and that many bytes, of which the first is the message's type. Each request has
a connection of its own. No signature is returned before it has been verified.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from evibag.bundle.codes import Code
from evibag.cas.base.errors import EvibagError, shown

LIST_SECONDS = 10
SIGN_SECONDS = 60
"""Long enough for a person to confirm a key that was added with `ssh-add -c`."""
MESSAGE_BYTES = 256 << 10
"""OpenSSH's agent hangs up on a longer message."""

_REQUEST_IDENTITIES, _IDENTITIES_ANSWER, _SIGN_REQUEST, _SIGN_RESPONSE = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_NO_FLAGS = bytes(4)
_SIGNATURE_BYTES = 64


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


class AgentKey:
    """A key in the agent at `$SSH_AUTH_SOCK`.

    `blob` is its public half in SSH's wire form, `name` names it in messages, and `verifies` checks a signature of a
    message. Raises `key.unusable` if there is no agent or it lacks the key, and `key.agent` if the agent fails.
    """

    def __init__(self, blob: bytes, name: str, verifies: Callable[[bytes, bytes], bool]) -> None:
        self._blob, self._name, self._verifies = blob, name, verifies
        self._address = os.environ.get("SSH_AUTH_SOCK", "")
        self._timed_out: EvibagError | None = None
        if not self._address:
            raise Code.KEY_UNUSABLE(
                f"{name} is a public key, which signs through ssh-agent, and SSH_AUTH_SOCK names no agent.",
                "Give the private key's file, or start ssh-agent and load the key with `ssh-add`.",
            )
        answer = self._ask(_REQUEST_IDENTITIES, LIST_SECONDS)
        if not answer.startswith(_IDENTITIES_ANSWER):
            raise Code.KEY_AGENT("ssh-agent refused to list its keys.")
        if _string(blob) not in answer:
            raise Code.KEY_UNUSABLE(
                f"{name} is a public key, and ssh-agent does not hold its private half, or is locked.",
                "Load the key with `ssh-add`, or give the private key's file. `ssh-add -l` lists the agent's keys.",
            )

    def sign(self, message: bytes) -> bytes:
        """Return the key's signature of `message`. Raises `key.agent` if the agent gives none that verifies."""
        request = _SIGN_REQUEST + _string(self._blob) + _string(message) + _NO_FLAGS
        if len(request) > MESSAGE_BYTES:
            raise Code.KEY_UNUSABLE(
                f"ssh-agent signs at most 256 KiB, and the list of this run's files takes {len(message):,} bytes.",
                "Seal it with the private key's file. Or export it with --pin, and sign the bundle through the agent.",
            )
        answer = self._ask(request, SIGN_SECONDS)
        if not answer.startswith(_SIGN_RESPONSE):
            raise Code.KEY_AGENT(
                f"ssh-agent refused to sign with {self._name}.",
                "Confirm the request if the agent asks, and check with `ssh-add -l` that it still holds the key.",
            )
        # The answer ends with the raw signature, after the name of its algorithm.
        if not self._verifies(signature := answer[-_SIGNATURE_BYTES:], message):
            raise Code.KEY_AGENT(f"ssh-agent gave a signature that {self._name} does not verify, so it was not used.")
        return signature

    def _ask(self, request: bytes, seconds: float) -> bytes:
        """Send one message and return the answer. After one timeout all requests fail, so a batch waits only once."""
        if self._timed_out:
            raise self._timed_out
        agent = f"ssh-agent at {shown(self._address)}"
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
                connection.settimeout(seconds)
                connection.connect(self._address)
                connection.sendall(_string(request))
                with suppress(ConnectionResetError):
                    size = int.from_bytes(answers.read(4))
                    if 0 < size <= MESSAGE_BYTES and len(answer := answers.read(size)) == size:
                        return answer
        except TimeoutError:
            self._timed_out = Code.KEY_AGENT(f"{agent} did not answer within {seconds} seconds.")
            raise self._timed_out from None
        except OSError as error:
            raise Code.KEY_AGENT(f"Could not reach {agent}: {(error.strerror or str(error)).lower()}.") from None
        raise Code.KEY_AGENT(f"{agent} hung up, or does not speak the agent protocol.")
