"""The Hugging Face client's failures as diagnostics. Their text is never passed on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from hf_xet import XetAuthenticationError  # type: ignore[import-untyped]
from huggingface_hub import get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

from evibag.cas.base.errors import EvibagError
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location

_NEW_TOKEN = "Run `hf auth login --force` with a current token. HF_TOKEN, if it is set, comes first."


def _denied(at: Location) -> EvibagError:
    return RemoteCode.DENIED(
        f"Access to {at.shown} was denied.", "Use a token with access to the bucket, and write access to save."
    )


def _refusal(response: httpx2.Response, at: Location) -> EvibagError:
    status = response.status_code
    if status == 401 and get_token() is None:
        return RemoteCode.CREDENTIALS("No Hugging Face token was found.", "Run `hf auth login`, or set HF_TOKEN.")
    if status == 401 and "expired" in response.headers.get("X-Error-Message", "").lower():
        return RemoteCode.EXPIRED("The Hugging Face token has expired.", _NEW_TOKEN)
    if status == 404 or response.headers.get("X-Error-Code") == "RepoNotFound":
        return RemoteCode.NO_BUCKET(f"There is no bucket {at.bucket_shown} that this token can see.")
    if status == 401:
        return RemoteCode.CREDENTIALS("The server does not accept the Hugging Face token.", _NEW_TOKEN)
    if status == 403:
        return _denied(at)
    return RemoteCode.FAILED(f"The server failed a request for {at.shown}, with HTTP status {status}.")


@contextmanager
def diagnosed(at: Location) -> Iterator[None]:
    """For a block that only calls the client."""
    try:
        yield
    except HfHubHTTPError as error:
        raise _refusal(error.response, at) from None
    except XetAuthenticationError:
        raise _denied(at) from None
    except OfflineModeIsEnabled:
        raise RemoteCode.SETTINGS("The Hugging Face client is set to stay offline.", "Unset HF_HUB_OFFLINE.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError):
        raise RemoteCode.SETTINGS(
            "HF_ENDPOINT or the Hugging Face token is not well formed.", "Check HF_ENDPOINT and HF_TOKEN."
        ) from None
    except (httpx2.TransportError, ConnectionError, TimeoutError) as error:
        # Xet reports an HTTP refusal, such as a read-only token meets, as a ConnectionError.
        if refused := re.search(r"HTTP status \w+ error \((\d{3})", str(error)):
            raise _refusal(httpx2.Response(int(refused[1])), at) from None
        raise RemoteCode.UNREACHABLE(
            f"The server for {at.bucket_shown} cannot be reached, hung up or stayed silent.",
            "Check the network, any proxy and HF_ENDPOINT, and run the same command.",
        ) from None
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError, KeyError, TypeError, AttributeError):
        # Xet's own failures, and replies that are not the Hub's, have no type of their own.
        raise RemoteCode.FAILED(f"The Hugging Face client could not complete the transfer of {at.shown}.") from None
