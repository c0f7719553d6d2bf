"""The error codes about runs and bundles, each with its exit code and remedy."""

from evibag.cas.base.errors import Codes, Exit

_RESTORE = "Restore the file from a good copy of the run. Sealed bytes cannot be repaired or left out."
_AGAIN = "Get the bundle again from whoever made it, and do not use this copy."


class Code(Codes):
    """Errors about trust, seals, exports, bundles and studies. Calling a member makes its `EvibagError`."""

    TRUST_MISSING = (
        "trust.missing",
        Exit.UNTRUSTED,
        "Give one of: --trust KEY.pub (a key that signed it), --pin sha256:... (a digest that you got "
        "another way), or --unauthenticated (integrity only; not to sign a bundle or export from one).",
    )
    TRUST_UNSIGNED = "trust.unsigned", Exit.UNTRUSTED, "Use --pin with its digest, or have it signed."
    TRUST_SIGNATURE = "trust.signature", Exit.UNTRUSTED, "Check that you have the signer's public key."
    TRUST_SIGNERS = "trust.signers", Exit.UNTRUSTED, "Ask the other signers to add their signatures with `evibag sign`."
    TRUST_PIN = (
        "trust.pin",
        Exit.UNTRUSTED,
        (
            "Check the pin: it is the SHA-256 of a run's seal.json or inventory.json, or the root that export "
            "printed, and not the checksum of a tar file. A study's own inventory.json pins only the runs whose "
            "markers it lists. If the pin is right, this is not what was pinned."
        ),
    )
    TRUST_STATEMENT = "trust.statement", Exit.UNTRUSTED, "Use the attestation that was made for this purpose."
    TRUST_REQUIRED = (
        "trust.required",
        Exit.USAGE,
        "Give --trust KEY.pub or --pin ROOT: the result would pass the bundle's claims on as checked.",
    )
    KEY_UNUSABLE = "key.unusable", Exit.USAGE, "Use an Ed25519 key in OpenSSH or PEM form; `evibag keygen` makes one."
    KEY_PASSPHRASE = (
        "key.passphrase",
        Exit.USAGE,
        "Try again, with the passphrase at the prompt or in --passphrase-file.",
    )
    KEY_AGENT = (
        "key.agent",
        Exit.ENVIRONMENT,
        "Check the agent with `ssh-add -l`, or give --key the private key's file.",
    )
    ATTESTATION_MALFORMED = "attestation.malformed", Exit.REFUSED, "Restore the attestation from a good copy."

    SEAL_ABSENT = (
        "seal.absent",
        Exit.UNTRUSTED,
        "Seal the run with `evibag seal RUN --key KEY --all`, then export it with --trust KEY.pub.",
    )
    SEAL_MALFORMED = "seal.malformed", Exit.REFUSED, "Restore seal.json from a good copy of the run."
    SEAL_EMPTY = "seal.empty", Exit.REFUSED, "Check the path, and choose files with --all or --add PATH."
    SOURCE_CHANGED = "source.changed", Exit.REFUSED, _RESTORE
    SOURCE_ABSENT = "source.absent", Exit.REFUSED, _RESTORE
    SOURCE_NAME = "source.name", Exit.REFUSED, "Use a plain path inside the run, in UTF-8, without `..` or backslashes."
    WITHHELD_UNDECIDED = (
        "withheld.undecided",
        Exit.USAGE,
        "Choose: --withheld include ships them, labelled, and may reveal ground truth; --withheld omit "
        "ships only their digests and sizes.",
    )
    PUBLISH_UNDECIDED = "publish.undecided", Exit.USAGE, "Name each class with --publish, or leave it out with --omit."
    OMIT_REFUSED = "omit.refused", Exit.USAGE, "Documents and the seal always ship. Choose other classes or paths."
    OMIT_UNMATCHED = (
        "omit.unmatched",
        Exit.USAGE,
        "Give the path from the run's own folder, in quotes. Letter case counts; `evibag ls` shows the paths.",
    )
    ADD_REFUSED = "study.add-refused", Exit.USAGE, "Rename the file, or leave it out."
    PIN_UNMATCHED = "trust.pin-unmatched", Exit.REFUSED, "Restore the marker of the run that was passed over."
    WITHHELD_GONE = "withheld.gone", Exit.USAGE, "Export from the run to include it."

    PROJECTION_UNKNOWN = "projection.unknown", Exit.USAGE, "Choose one of the projections that the message lists."
    PROJECTION_INVALID = "projection.invalid", Exit.REFUSED, "Export without this projection, and report the fault."
    METADATA_REFUSED = "metadata.refused", Exit.REFUSED, "Nothing was published. Please report the fault."
    STRICT = "strict.limitation", Exit.STRICT, "Mend the source, or accept each code with --allow CODE."

    NOT_A_BUNDLE = "bundle.not-a-bundle", Exit.REFUSED, "Give the file that `evibag export` wrote, unchanged."
    BUNDLE_NEWER = "bundle.newer", Exit.REFUSED, "Upgrade evibag, or use a newer evibag-verify.pyz."
    BUNDLE_TRUNCATED = "bundle.truncated", Exit.REFUSED, "Download or copy it again, and compare the sizes."
    BUNDLE_DAMAGED = "bundle.damaged", Exit.REFUSED, _AGAIN
    BUNDLE_PADDED = "bundle.padded", Exit.REFUSED, "Cut the file to the size that the message gives."
    BUNDLE_MALFORMED = "bundle.malformed", Exit.REFUSED, _AGAIN
    BUNDLE_UNBOUND = "bundle.unbound", Exit.REFUSED, _AGAIN
    BUNDLE_NONCONFORMING = "bundle.nonconforming", Exit.REFUSED, _AGAIN
    NOT_IN_BUNDLE = "bundle.no-such-member", Exit.USAGE, "`evibag inspect` shows what the bundle holds."

    URL_INVALID = "url.invalid", Exit.USAGE, "Copy the whole address of the file, and put it in quotes."
    URL_NOT_FOUND = (
        "url.not-found",
        Exit.USAGE,
        "Check the address. A private file may look absent: download it with the host's own tool.",
    )
    URL_DENIED = (
        "url.denied",
        Exit.ENVIRONMENT,
        "If the link has expired, get a new one. If the file takes a sign-in, download it with the host's own tool.",
    )
    URL_UNREACHABLE = "url.unreachable", Exit.ENVIRONMENT, "Check the address, the network and any proxy; try again."
    URL_FAILED = "url.failed", Exit.ENVIRONMENT, "Run the same command later, or download the file."
    URL_CHANGED = "url.changed", Exit.ENVIRONMENT, "Run the same command again, or use the address of a fixed version."

    NOT_REPRODUCED = (
        "reproduce.mismatch",
        Exit.REFUSED,
        "With the same library releases, a difference means that the bundle does not follow from its evidence.",
    )
    OTHER_RELEASES = (
        "reproduce.other-releases",
        Exit.ENVIRONMENT,
        "Run it again under the releases that the bundle records, as --fetch-releases does.",
    )
    RELEASES_UNAVAILABLE = (
        "releases.unavailable",
        Exit.ENVIRONMENT,
        "Check that the package index that pip uses has that release.",
    )
    STUDY_INCOMPLETE = (
        "study.incomplete",
        Exit.REFUSED,
        "Mend or add those runs and remove any copy, or give --incomplete to publish the study with each disclosed.",
    )
    NOT_PREVIOUS = (
        "history.not-previous",
        Exit.REFUSED,
        "Give --follows the version just before this one, in the edition whose root is first in `previous`.",
    )
    HISTORY_DROPPED = (
        "history.run-dropped",
        Exit.REFUSED,
        "Restore each run as it was sealed, or say why it goes: --withdraw LABEL REASON.",
    )
    HISTORY_FALSE = (
        "history.misstated",
        Exit.REFUSED,
        "Do not rely on this version's account of what changed. `evibag diff` compares the two.",
    )
    NOT_FORGOTTEN = "store.not-forgotten", Exit.ENVIRONMENT, "Run it again once no export is using the store."
    STAGE_UNKNOWN = "stage.unknown", Exit.USAGE, "`evibag stage list` shows what is recorded."
    STAGE_DIFFERS = (
        "stage.differs",
        Exit.REFUSED,
        "Look at the stage with `evibag stage run`. `evibag store gc --all` clears its record.",
    )
    WORKER_LOST = "batch.worker-lost", Exit.ENVIRONMENT, "Run the same command again: it resumes where it stopped."
    SCHEDULER = "batch.scheduler", Exit.ENVIRONMENT, "Check the address, and that its workers run this evibag."


class SealCode(Codes):
    """Errors about a producer's own lists of checksums."""

    UNKNOWN_FORM = (
        "seal.unknown-form",
        Exit.REFUSED,
        "Upgrade evibag. Or, in a copy of the run, give the file another name and use `evibag seal --all`.",
    )
    CONTRADICTED = (
        "seal.contradicted",
        Exit.REFUSED,
        "Restore the files from a good copy: evibag vouches for nothing that its producer's own list contradicts.",
    )
