"""Whether anyone can read an S3 object, found out by asking for it without credentials.

No setting can say: policies, ACLs and access points all decide, and servers report them differently. An answer that
is not plainly a refusal is never taken for one.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from botocore.exceptions import ClientError

from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location
from evibag.remote.s3_failures import diagnosed, error_code, http_status

# How a signature is demanded, with status 400, by Cloudflare R2 and by AWS for an object under a KMS key.
_SIGNATURE_NEEDED = ("InvalidArgument", "InvalidRequest")


class Answer(Enum):
    SERVED = auto()
    ABSENT = auto()
    REFUSED = auto()


def ask(anonymous: Any, at: Location) -> Answer:
    with diagnosed(at):
        try:
            anonymous.get_object(Bucket=at.bucket, Key=at.path)["Body"].close()
        except ClientError as error:
            code, status = error_code(error), http_status(error)
        else:
            return Answer.SERVED
    if code == "InvalidObjectState":
        return Answer.SERVED  # Only a client that may read an object is told that it is archived.
    if code == "NoSuchKey":
        return Answer.ABSENT
    if status in (401, 403) or code == "NoSuchBucket" or (status == 400 and code in _SIGNATURE_NEEDED):
        return Answer.REFUSED
    raise RemoteCode.PRIVACY_UNKNOWN(
        f"Whether {at.bucket_shown} is private is unknown: a request without credentials got HTTP status {status}."
    )


def would_be_served(anonymous: Any, at: Location, probe: Location) -> bool:
    """For a name that is still free. `probe` exists, since AWS refuses a missing name even where it serves all."""
    if ask(anonymous, probe) is Answer.SERVED:
        return True
    # A policy may open some names only. Then this one is said to be absent, while another absent one is refused.
    return ask(anonymous, at) is not Answer.REFUSED and ask(anonymous, probe / "absent") is Answer.REFUSED
