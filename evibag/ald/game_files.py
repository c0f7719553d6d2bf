"""Checking the game's own files, networks and tracks. Each is a JSON object, usually gzipped, and is never run."""

from __future__ import annotations

import struct
from itertools import chain, pairwise

import msgspec

from evibag.ald.codes import AldCode
from evibag.ald.decoding import GZIP_MAGIC, Limits, Positive, expand, read
from evibag.cas.base.digest import digest_of_chunks, hex_of


class _Layers(msgspec.Struct, rename="pascal"):
    shape: list[Positive]
    weights: list[list[list[float]]]
    biases: list[list[float]]

    def fit_their_shape(self) -> bool:
        """True if each layer's weights and biases have the sizes that `shape` gives."""
        if not len(self.shape) - 1 == len(self.weights) == len(self.biases) > 0:
            return False
        # Whether a row belongs to an input or to an output is not documented.
        return all(
            len(biases) == outputs
            and {(len(rows), len(row)) for row in rows} in ({(inputs, outputs)}, {(outputs, inputs)})
            for (inputs, outputs), rows, biases in zip(pairwise(self.shape), self.weights, self.biases, strict=True)
        )


class _Network(msgspec.Struct, rename="pascal"):
    neural_network: _Layers


class _Track(msgspec.Struct):
    """Any object: a track's fields are not documented."""


def _text(data: bytes, limits: Limits, what: str) -> bytes:
    return expand(data, limits.game_file_expanded, what) if data.startswith(GZIP_MAGIC) else data


def check_track(data: bytes, limits: Limits, what: str) -> None:
    """Raise an error unless the track is a JSON object within the limits."""
    read(_text(data, limits, what), _Track, what)


def weights_sha256(data: bytes, limits: Limits, what: str) -> str:
    """Check a network, and hash it as little-endian doubles: for each layer, its rows and then its biases."""
    layers = read(_text(data, limits, what), _Network, what).neural_network
    if not layers.fit_their_shape():
        raise AldCode.MALFORMED(f"In {what}, the Weights and Biases do not have the sizes that Shape gives.")
    rows = chain.from_iterable((*rows, biases) for rows, biases in zip(layers.weights, layers.biases, strict=True))
    return hex_of(digest_of_chunks(struct.pack(f"<{len(row)}d", *row) for row in rows))
