"""Translating boto3's exceptions into evibag errors, by type and code. Their text may hold secrets, and is dropped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as sdk

from evibag.cas.base.errors import EvibagError
from evibag.remote.bucket import Location
from evibag.remote.codes import RemoteCode

_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_REJECTED = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "InvalidClientTokenId")
_SIGN_IN = "Run `aws configure` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_CHECK_KEYS = "Check the access key and its secret, and that AWS_ENDPOINT_URL names the server that issued them."
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


def error_code(error: sdk.ClientError) -> str:
    """Return the S3 error code in the server's reply, such as `NoSuchKey`."""
    return str(error.response.get("Error", {}).get("Code"))


def http_status(error: sdk.ClientError) -> int:
    """Return the HTTP status of the server's reply."""
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _server_error(error: sdk.ClientError, at: Location) -> EvibagError:
    code, status = error_code(error), http_status(error)
    if code == "InvalidObjectState":
        return RemoteCode.ARCHIVED(f"{at.shown} exists, but is in archival storage and cannot be read yet.")
    if code == "ConditionalRequestConflict":
        return RemoteCode.FAILED(
            f"Other operations on {at.shown} kept conflicting with its upload.", "Let them end, and run it again."
        )
    if code in _EXPIRED:
        return RemoteCode.EXPIRED("The AWS credentials have expired.")
    if code in _REJECTED or status == 401:
        return RemoteCode.CREDENTIALS("The server does not accept the AWS credentials.", _CHECK_KEYS)
    if code in _WRONG_REGION:
        return RemoteCode.SETTINGS(
            f"{at.bucket_shown} is not in the region that is set.", "Set AWS_DEFAULT_REGION to its own."
        )
    if code == "RequestTimeTooSkewed":
        return RemoteCode.SETTINGS("This machine's clock is too far from the server's.", "Set the clock.")
    if code in ("NoSuchBucket", "InvalidBucketName"):
        return RemoteCode.NO_BUCKET(f"There is no bucket {at.bucket_shown}.")
    if status == 403:
        return RemoteCode.DENIED(
            f"Access to {at.shown} was denied.",
            "Ask the bucket's owner for s3:GetObject and s3:ListBucket, and for s3:PutObject to save.",
        )
    if status == 501:
        return RemoteCode.FAILED(
            f"The server does not implement a request for {at.shown}.",
            "Use a server that has conditional writes (If-None-Match).",
        )
    return RemoteCode.FAILED(f"The server failed a request for {at.shown}, with HTTP status {status}.")


def _client_error(error: sdk.BotoCoreError, at: Location) -> EvibagError:
    if isinstance(error, sdk.SSOError | sdk.TokenRetrievalError):
        return RemoteCode.EXPIRED("The AWS sign-in has expired, or was never made.", "Run `aws sso login`.")
    if isinstance(error, sdk.NoCredentialsError | sdk.PartialCredentialsError | sdk.CredentialRetrievalError):
        return RemoteCode.CREDENTIALS("No complete AWS credentials were found.", _SIGN_IN)
    if isinstance(error, sdk.SSLError):
        return RemoteCode.UNREACHABLE(
            f"No trusted TLS connection to {at.bucket_shown} could be made.", "Check the endpoint and AWS_CA_BUNDLE."
        )
    if isinstance(error, sdk.ConnectionError):
        return RemoteCode.UNREACHABLE(
            f"The server for {at.bucket_shown} cannot be reached.",
            "Check the network, any proxy and AWS_ENDPOINT_URL, and run the same command.",
        )
    if isinstance(error, sdk.HTTPClientError | sdk.IncompleteReadError):
        return RemoteCode.UNREACHABLE(f"The connection was lost during the transfer of {at.shown}.")
    if isinstance(error, sdk.ProfileNotFound):
        return RemoteCode.SETTINGS(
            "The AWS profile that is set does not exist.",
            "Correct AWS_PROFILE; `aws configure list-profiles` lists them.",
        )
    return RemoteCode.SETTINGS(f"boto3 cannot use the AWS settings to reach {at.bucket_shown}.")


@contextmanager
def translating_errors(at: Location) -> Iterator[None]:
    """Turn a boto3 exception inside the block into an `EvibagError` about `at`."""
    try:
        yield
    except sdk.ClientError as error:
        raise _server_error(error, at) from None
    except sdk.BotoCoreError as error:
        raise _client_error(error, at) from None
    except RuntimeError as error:
        # botocore has no type for credentials that are out of date even after it has refreshed them.
        if "still expired" not in str(error):
            raise
        raise RemoteCode.EXPIRED("The AWS credentials have expired.") from None
