"""`evibag push` and `evibag pull`."""

from __future__ import annotations

from pathlib import Path

import click

from evibag.api import transfer
from evibag.api.transfer import Pushed, pushing
from evibag.bundle.report.words import UNAUTHENTICATED_FACT, aligned, size_in_words, verified_json, verified_lines
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import Url
from evibag.cas.base.errors import EvibagError, shown
from evibag.cli import options
from evibag.cli.output import emit, progress, report_failure


def _pushed_lines(pushed: Pushed) -> list[str]:
    done = "Saved" if pushed.uploaded else "Already saved"
    facts = [("url", pushed.url), ("root", pushed.root)]
    if not pushed.authenticated:
        facts.append(UNAUTHENTICATED_FACT)
    return [f"{done} {shown(pushed.path)}: {size_in_words(pushed.size)}, read back and compared", *aligned(facts)]


@click.command()
@options.bundles
@click.argument("url")
@options.trust
@click.option("--publish", multiple=True, metavar="CLASS", help="Let this class go to a public bucket. Repeatable.")
@options.as_json
def push(bundles: tuple[Path | Url, ...], url: str, trust: Trust, publish: tuple[str, ...], as_json: bool) -> int:
    """Verify bundles, save each in an existing bucket under its digest, and read it back.

    Nothing is overwritten or deleted. With several bundles, the first failure stops the rest.
    Credentials and endpoints come from the AWS or Hugging Face settings. A bucket that
    anyone can read is refused, unless --publish names every class of file that the bundle ships.

    \b
      evibag push trial-7.tar s3://lab-evidence/study-4 --trust lab.pub
      evibag push bundles/*.tar hf://buckets/lab/evidence --trust lab.pub
    """
    results: list[dict[str, object]] = []
    with pushing(url, trust, publish) as push_one:
        for number, bundle in enumerate(bundles, 1):
            try:
                with progress() as shows:
                    pushed = push_one(bundle, shows)
            except EvibagError as error:
                if len(bundles) == 1:
                    raise
                report_failure(error, about=shown(bundle))
                failed, rest = {"path": bundle, "error": error.as_json()}, bundles[number:]
                summary = f"Stopped at {shown(bundle)}: {len(results):,} saved, 1 failed, {len(rest):,} not tried."
                emit(as_json, {"results": [*results, failed], "not_tried": rest}, [summary])
                return error.exit_code
            results.append(vars(pushed))
            if not as_json:
                click.echo("\n".join(_pushed_lines(pushed)))
    if len(bundles) > 1:
        emit(as_json, {"results": results, "not_tried": []}, [f"All {len(bundles):,} bundles are saved."])
    elif as_json:
        emit(True, results[0], ())
    return 0


@click.command()
@click.argument("url")
@options.new_file
@options.trust
@options.as_json
def pull(url: str, output: str, trust: Trust, as_json: bool) -> None:
    """Download a bundle. It appears only once all of it has verified.

    \b
      evibag pull s3://lab-evidence/study-4/sha256-....tar -o trial-7.tar --trust lab.pub
      evibag pull hf://buckets/lab/evidence/sha256-....tar -o bundles/ --pin sha256:...
    """
    with progress() as shows:
        pulled = transfer.pull(url, output, trust, progress=shows)
    value = verified_json(str(pulled.path), pulled.verified)
    value |= {"url": pulled.url, "digest": pulled.digest, "size": pulled.size}
    emit(as_json, value, [f"Downloaded {shown(pulled.url)}", *verified_lines(shown(pulled.path), pulled.verified)])
