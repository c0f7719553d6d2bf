"""A stand-in for the store, with only what a pure stage may ask of it."""

import io

from evibag.cas.base.digest import Blob, digest_of


class MemoryStore:
    def __init__(self):
        self.held = {}

    def open(self, digest):
        return io.BytesIO(self.held[digest])

    def open_unchecked(self, digest):
        return self.open(digest)

    def read(self, digest):
        return self.held[digest]

    def add(self, chunks):
        data = b"".join(chunks)
        self.held[digest_of(data)] = data
        return Blob(digest_of(data), len(data))

    def put(self, data):
        return self.add([data]).digest

    def keep(self, digest):
        pass
