"""Serves bytes on loopback as a hub does, and counts what it sends. For the tests and the benchmark.

with serving({"/study.tar.zst": data}) as server:
    evibag.ls(f"{server.url}/study.tar.zst", trust)
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mmap import mmap


class Request(BaseHTTPRequestHandler):
    """One request, with the usual ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        self.server.answer(self)

    def reply(
        self, status: int, body: bytes | memoryview = b"", headers: Mapping[str, str] = {}, cut: int | None = None
    ) -> None:
        """Send a response. With `cut`, hang up after that many bytes of its body."""
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sent += len(body[:cut])
        self.close_connection = cut is not None
        self.wfile.write(body[:cut])

    def send_file(self, *, ranges: bool = True, headers: Mapping[str, str] = {}, cut: int | None = None) -> None:
        """Send the file that was asked for or, with `ranges`, the range of it."""
        if (data := self.server.files.get(self.path.partition("?")[0])) is None:
            return self.reply(404)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (asked and ranges):
            return self.reply(200, memoryview(data), headers, cut)
        start, end = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
        if start >= end:
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        placed = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}", **headers}
        return self.reply(206, memoryview(data)[start:end], placed, cut)


class Server(ThreadingHTTPServer):
    """`files` maps paths to bytes. Replace `answer` to make it misbehave."""

    def __init__(self, files: dict[str, bytes | mmap]) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.url = files, f"http://127.0.0.1:{self.server_port}"
        self.answer: Callable[[Request], object] = Request.send_file
        self.requests: list[str] = []
        self.sent = 0


@contextmanager
def serving(files: dict[str, bytes | mmap]) -> Iterator[Server]:
    """Run a server for the length of the block."""
    with Server(files) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
