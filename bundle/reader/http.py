"""Reading ranges of a file at an http(s) URL, as RFC 9110 describes them.

A transfer that is cut or goes silent is resumed, `Retry-After` is obeyed, and a redirect is followed once and then
remembered until its target expires. The library's exceptions can quote a whole URL, so none of their text is passed on.
"""

from __future__ import annotations

import re
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from evibag.bundle.codes import Code
from evibag.cas.base.arguments import Url
from evibag.cas.base.errors import EvibagError, requiring, shown
from evibag.cas.base.streams import Progress

if TYPE_CHECKING:
    from httpx2 import URL, Response

SILENCE = 20.0
"""Seconds for which a server may send nothing. After such a timeout the request is tried only once more."""
PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)
"""Seconds before each new try, unless the server asks for more. The count starts again whenever new bytes arrive."""
LONGEST_WAIT = 300
"""Seconds. A longer `Retry-After` is an error."""

_FIRST_BYTES = 64 << 10
_MAX_REDIRECTS = 20
_BUSY = (408, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d{1,19})-\d+|\*)/(?:(\d{1,19})|\*)", re.IGNORECASE)


class _Setback(NamedTuple):
    """A failure that another try may mend."""

    error: EvibagError
    wait: float = 0
    """The seconds that the server asks for."""
    tries: int = len(PAUSES)


class _Answer(NamedTuple):
    """A response that carries bytes of the file."""

    response: Response
    start: int
    """The offset of its first byte in the file."""
    size: int | None
    """The size of the whole file, if the server gives it."""
    version: str | None
    """The file's ETag, or else its time of change."""


def _retry_after(response: Response) -> float:
    """Return the seconds that a response asks the client to wait, as a number or until a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _is_page(response: Response) -> bool:
    return "html" in response.headers.get("content-type", "").lower()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


class HttpFile:
    """A file at a URL. Its methods raise `EvibagError`, naming the cause, when the server cannot give the bytes."""

    def __init__(self, url: Url, progress: Progress, *, whole: bool) -> None:
        """Make the first request: for the `whole` file, or else for its first bytes, to learn if ranges are served.

        `progress` is told of waits and, unless the file is read `whole`, of the bytes that arrive.
        """
        with requiring("httpx2", "Reading from a URL"):
            import httpx2
        self._url, self._name, self._progress, self._whole = url, shown(url), progress, whole
        try:
            self._client = httpx2.Client(
                headers={"accept-encoding": "identity", "user-agent": "evibag"},
                timeout=SILENCE,
                limits=httpx2.Limits(max_connections=None),
            )
        except (ValueError, ImportError, OSError, httpx2.InvalidURL):
            raise Code.URL_UNREACHABLE(
                "The settings for a proxy or for certificates cannot be used.",
                "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE.",
            ) from None
        self._target: URL | None = None
        """Where the URL last redirected to."""
        self._first: _Answer | None = None
        self._head = b""
        self.size: int | None = None
        self.seekable = False
        """True if the server serves ranges. Otherwise each `read` transfers the file from its start."""
        try:
            self._unread = [self._open(None if whole else _FIRST_BYTES)]
            if self.seekable and not whole:
                self._head = b"".join(self.read(0, _FIRST_BYTES))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def _open(self, end: int | None) -> _Answer:
        tries = count()
        while isinstance(answer := self._request(0, end), _Setback):
            self._pause(answer, next(tries))
        self._first, self.size = answer, answer.size
        self.seekable = answer.response.status_code == 206 and answer.size is not None
        return answer

    def _pause(self, setback: _Setback, failures: int) -> None:
        """Wait before the next try, or raise the setback's error if `failures` earlier ones have used up the tries."""
        if failures >= setback.tries or setback.wait > LONGEST_WAIT:
            raise setback.error from None
        if setback.wait >= 1:
            self._progress(f"Waiting {setback.wait:.0f} s, as the server asks", 0, None)
        time.sleep(max(setback.wait, PAUSES[failures]))

    def _setback(self, error: Exception) -> _Setback:
        """Describe a failure of the connection."""
        import httpx2

        if isinstance(error, httpx2.TimeoutException):
            return _Setback(Code.URL_UNREACHABLE(f"The server of {self._name} was silent for {SILENCE:g} s."), tries=1)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
            remedy = "Check the address. If your network has its own authority, name its certificate in SSL_CERT_FILE."
            return _Setback(Code.URL_UNREACHABLE(f"The certificate of {self._name} is not trusted.", remedy), tries=0)
        if isinstance(error, httpx2.ProxyError):
            return _Setback(Code.URL_UNREACHABLE(f"The proxy refused to connect to {self._name}."), tries=0)
        if isinstance(error, httpx2.ConnectError):
            reasons = [cause.strerror for cause in _causes(error) if isinstance(cause, OSError) and cause.strerror]
            reason = f": {reasons[0].lower()}" if reasons else ""
            return _Setback(Code.URL_UNREACHABLE(f"Could not connect to {self._name}{reason}."), tries=2)
        return self._cut()

    def _cut(self) -> _Setback:
        return _Setback(Code.URL_UNREACHABLE(f"The transfer of {self._name} was cut off, again and again."))

    def _follow(self, headers: dict[str, str]) -> Response:
        """Send a request and follow its redirects. The library would read each redirect's body, of whatever size."""
        import httpx2

        try:
            request = self._client.build_request("GET", self._target or self._url.address, headers=headers)
            for _ in range(_MAX_REDIRECTS):
                response = self._client.send(request, stream=True)
                if response.next_request is None:
                    return response
                response.close()
                request = response.next_request
                # Do not remember a redirect target that was sent the URL's credentials: start from the URL each time.
                self._target = None if "authorization" in request.headers else request.url
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, ValueError):
            raise Code.URL_INVALID(f"{self._name} is no valid http(s) URL, or redirects to none.") from None
        raise Code.URL_FAILED(f"{self._name} redirects in a circle.", "Get the file's direct address, or download it.")

    def _request(self, start: int, end: int | None) -> _Answer | _Setback:
        """Ask for the bytes from `start` to `end`, or to the file's end."""
        import httpx2

        remembered = self._target is not None
        try:
            response = self._follow({"range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {})
        except httpx2.TransportError as error:
            self._target = None
            return self._setback(error)
        if (answer := self._answer_in(response, start)) and self._is_same_file(answer):
            return answer
        response.close()
        if response.status_code in _BUSY:
            wait = _retry_after(response)
            asked = f", and asks for a wait of {wait:,.0f} s" if wait > 0 else ""
            message = f"The server of {self._name} is busy or failing (HTTP {response.status_code}){asked}."
            return _Setback(Code.URL_FAILED(message), wait)
        self._target = None
        if remembered:  # The remembered redirect may be a signed URL that expired, so ask for a new one.
            return self._request(start, end)
        raise self._refusal(response, answer is not None)

    def _answer_in(self, response: Response, start: int) -> _Answer | None:
        """Interpret a response to a request for the bytes from `start`. Returns None if it does not carry them."""
        headers, status = response.headers, response.status_code
        version = headers.get("etag", "").removeprefix("W/") or headers.get("last-modified")
        if status == 200:
            length = headers.get("content-length", "")
            return _Answer(response, 0, int(length) if length.isdecimal() else None, version)
        claimed = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
        size = int(claimed[2]) if claimed and claimed[2] else None
        if status == 416:  # The file ends at or before `start`.
            return _Answer(response, start, min(start, start if size is None else size), None)
        if status == 206 and claimed and claimed[1] and int(claimed[1]) <= start:
            return _Answer(response, int(claimed[1]), size, version)
        return None

    def _is_same_file(self, answer: _Answer) -> bool:
        first = self._first or answer
        if answer.response.status_code == 200 and _is_page(answer.response) and not _is_page(first.response):
            return False
        pairs = (first.size, answer.size), (first.version, answer.version)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def _refusal(self, response: Response, is_another_file: bool) -> EvibagError:
        status = response.status_code
        if is_another_file and status == 200 and _is_page(response):
            return Code.URL_FAILED(f"The server began to answer with a web page in place of {self._name}.")
        if is_another_file:
            return Code.URL_CHANGED(f"{self._name} changed on the server while it was being read.")
        if status in (401, 403, 407):
            return Code.URL_DENIED(f"The server refuses access to {self._name} (HTTP {status}).")
        if status in (404, 410):
            return Code.URL_NOT_FOUND(f"The server has no file at {self._name} (HTTP {status}).")
        what = "another range than the one asked for" if status == 206 else f"HTTP {status}"
        return Code.URL_FAILED(f"The server of {self._name} answered with {what}.")

    def _body(self, answer: _Answer, start: int, end: int | None) -> Iterator[bytes]:
        """Yield the part of an answer that lies between `start` and `end` in the file."""
        position = answer.start
        for chunk in answer.response.iter_raw():
            if position == 0 and _is_page(answer.response) and chunk.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                raise Code.NOT_A_BUNDLE(
                    f"{self._name} is a web page, such as a record's page or a sign-in form, and not a bundle.",
                    "Give the address of the file itself, from its download link. On Hugging Face that has /resolve/.",
                )
            if end is not None and position >= end:
                return
            if wanted := chunk[max(start - position, 0) : None if end is None else end - position]:
                yield wanted
            position += len(chunk)

    def tail(self, size: int) -> bytes:
        """Return the last `size` bytes of the file, or none if the server does not send them as a range."""
        import httpx2

        start = max((self.size or 0) - size, 0)
        with suppress(EvibagError, httpx2.TransportError):
            if start and isinstance(answer := self._request(start, self.size), _Answer):
                with closing(answer.response):
                    return b"".join(self._body(answer, start, self.size)) if answer.start == start else b""
        return b""

    def read(self, offset: int, size: int | None = None) -> Iterator[bytes]:
        """Yield `size` bytes from `offset`, or fewer if the file ends first. Without a `size`, read to its end."""
        import httpx2

        end = self.size if size is None else min(offset + size, offset + size if self.size is None else self.size)
        if known := self._head[offset:end]:
            yield known
        position, failures = offset + len(known), 0
        while end is None or position < end:
            before = position
            answer = self._unread.pop() if self._unread and not position else self._request(position, end)
            if isinstance(answer, _Setback):
                setback = answer
            else:
                with closing(answer.response):
                    if answer.response.status_code == 416:
                        return
                    try:
                        for chunk in self._body(answer, position, end):
                            position += len(chunk)
                            if not self._whole:
                                self._progress("Downloading", position - offset, end and end - offset)
                            yield chunk
                    except httpx2.TransportError as error:
                        setback = self._setback(error)
                    else:
                        if answer.response.status_code == 200 and self.size is None:
                            return
                        setback = self._cut()
            failures = 0 if position > before else failures + 1
            if failures:
                self._pause(setback, failures - 1)
