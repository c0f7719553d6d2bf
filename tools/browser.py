"""Headless Chromium on a local file, for the page's tests and its picture in the docs. It opens no port."""

import base64
import json
import os
import select
import signal
import subprocess
from pathlib import Path

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)


class Browser:
    """One Chromium tab, driven by the DevTools protocol over a pair of pipes."""

    def __init__(self, chromium, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.events, self._pending, self._sent, self._tab = [], b"", 0, {}

    def _attach(self):
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def __enter__(self):
        try:
            self._attach()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def _receive(self):
        while b"\0" not in self._pending:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has stopped"
            self._pending += chunk
        message, _, self._pending = self._pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._sent += 1
        self.process.stdin.write(
            json.dumps({"id": self._sent, "method": method, "params": params} | self._tab).encode()
        )
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self._sent:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def _load(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def open(self, page, width=1200, scheme="light", height=900, at=""):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        # From the same page, an address that differs only in `at` would load nothing.
        self._load("about:blank")
        self._load(Path(page).absolute().as_uri() + at)
        self.settle()
        assert self.seen("Runtime.exceptionThrown") == []

    def settle(self):
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((found) => found.textContent)")

    def focus(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).focus()")

    def press(self, key):
        codes = {"Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}, "Tab": {"windowsVirtualKeyCode": 9}}
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, **codes[key])
        self.settle()

    def follow(self, selector, words=""):
        """Press Enter on the first match that has these words."""
        found = f"[...document.querySelectorAll({selector!r})].find((each) => each.textContent.includes({words!r}))"
        self.evaluate(f"{found}.focus()")
        self.press("Enter")

    def go(self, steps):
        """Back or Forward."""
        self.evaluate(f"new Promise((done) => {{ addEventListener('popstate', () => done()); history.go({steps}); }})")
        self.settle()

    def unfold(self):
        self.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        self.settle()

    def picture(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def rows(self, section):
        return self.texts(f"#{section} .listing tbody tr")

    def search(self, section, words):
        self.focus(f"#{section} input")
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=words)
        return self.rows(section)
