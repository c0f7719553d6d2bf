"""The diagnostics about buckets."""

from evibag.cas.base.errors import Codes, Exit


class RemoteCode(Codes):
    URL = "remote.url", Exit.USAGE, "Use s3://BUCKET/PATH or hf://buckets/OWNER/BUCKET/PATH."
    SETTINGS = "remote.settings", Exit.ENVIRONMENT, "Check the SDK's profile, region and endpoint settings."
    CREDENTIALS = (
        "remote.credentials",
        Exit.ENVIRONMENT,
        "Sign in with the provider's own tool: `aws configure`, `aws sso login` or `hf auth login`.",
    )
    EXPIRED = "remote.expired", Exit.ENVIRONMENT, "Sign in again, and run the same command."
    DENIED = "remote.denied", Exit.ENVIRONMENT, "Ask the bucket's owner for access, or sign in as someone who has it."
    NO_BUCKET = "remote.no-bucket", Exit.ENVIRONMENT, "Check the name, or create the bucket: evibag never creates one."
    NO_OBJECT = "remote.no-object", Exit.ENVIRONMENT, "Give the whole URL that was printed when it was saved."
    UNREACHABLE = (
        "remote.unreachable",
        Exit.ENVIRONMENT,
        "Check the network and the endpoint (AWS_ENDPOINT_URL or HF_ENDPOINT), and run the same command.",
    )
    FAILED = "remote.failed", Exit.ENVIRONMENT, "Run the same command later. If this repeats, check the service."
    NOT_PRIVATE = "remote.not-private", Exit.REFUSED, "Make the bucket private, or choose one that is."
    PRIVACY_UNKNOWN = (
        "remote.privacy-unknown",
        Exit.ENVIRONMENT,
        "Run the same command later. If this repeats, have the server refuse such requests with status 403.",
    )
    EXPOSED = (
        "remote.exposed",
        Exit.REFUSED,
        "Remove the object with the provider's own tool now, and correct the bucket's policy or default ACL.",
    )
    ARCHIVED = (
        "remote.archived",
        Exit.ENVIRONMENT,
        "Restore it (`aws s3api restore-object`), which can take hours, and then run the same command.",
    )
    CHANGED = "remote.changed", Exit.ENVIRONMENT, "Find out what else writes to the bucket, and run the same command."
    CONFLICT = (
        "remote.conflict",
        Exit.REFUSED,
        "Choose another prefix, or remove that object with the provider's own tool: evibag never overwrites.",
    )
    UNCONFIRMED = (
        "remote.unconfirmed",
        Exit.ENVIRONMENT,
        "Keep the local file, and run the same command: it reads the object again.",
    )
    MISNAMED = "remote.misnamed", Exit.REFUSED, "The object was replaced or damaged. Get it from another copy."
    LOCAL_CHANGED = "remote.local-changed", Exit.REFUSED, "Let whatever writes the file finish, and try again."
