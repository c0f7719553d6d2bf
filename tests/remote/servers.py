"""The servers that transport tests talk to. Each is started here, on loopback."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ACCESS_KEY, SECRET_KEY, TOKEN = "dummy-access-key", "dummy-secret-key", "hf_dummy_token"
SERVER_TEXT = "words-from-the-server"
PROBE = ".evibag-probe.tar"


@contextmanager
def closed_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def minio(program, folder):
    with closed_port() as port:
        pass
    settings = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY, "HOME": str(folder)}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "1", "PATH": os.environ["PATH"]}
    line = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with (folder / "log").open("wb") as log, subprocess.Popen(line, env=settings, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 60
            while not _ready(port):
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


def _ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.anonymous = "Authorization" not in self.headers
        self.server.requests.append((self.command, self.path))
        if not self.server.intercept(self):
            self.server.answer(self)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def reply(self, status, body=b"", headers=(), cut_after=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_after] * (self.command != "HEAD"))
        return True if cut_after is None else self.hang_up()

    def stay_silent(self):
        self.server.closing.wait()
        return self.hang_up()

    def hang_up(self):
        self.close_connection = True
        return True

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    """`intercept(request)` sees each request first, and returns True if it has dealt with it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self.intercept = lambda request: False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class S3Relay(_Server):
    """Passes requests on to MinIO, where it has a new bucket, so that a test can watch and break them."""

    def __init__(self, port, client):
        super().__init__()
        self.port, self.client, self.bucket = port, client, uuid.uuid4().hex
        self.url = f"s3://{self.bucket}"
        client.create_bucket(Bucket=self.bucket)

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        connection.request(request.command, request.path, request.body, headers)
        with connection.getresponse() as reply:
            headers = [pair for pair in reply.getheaders() if pair[0] not in ("Transfer-Encoding", "Connection")]
            answer = reply.status, reply.read(), headers
        connection.close()
        return answer

    def answer(self, request):
        request.reply(*self.forward(request))

    def writes(self):
        return [request for request in self.requests if request[0] != "GET" and not request[1].endswith(PROBE)]

    def names(self, probes=False):
        names = [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])]
        return [name for name in names if probes or not name.endswith(PROBE)]

    def make_public(self, pattern="*"):
        rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"]}
        rule["Resource"] = [f"arn:aws:s3:::{self.bucket}/{pattern}"]
        self.client.put_bucket_policy(
            Bucket=self.bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        )

    def get(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=name)["Body"].read()

    def put(self, name, data):
        self.client.put_object(Bucket=self.bucket, Key=name, Body=data)

    def open_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])


class Hub(_Server):
    """The bucket routes of the Hugging Face Hub. The real Xet client keeps the bytes, in a local folder."""

    bucket = "lab/evidence"
    url = f"hf://buckets/{bucket}"

    def __init__(self, folder):
        super().__init__()
        self.private, self.files, self.xet = True, {}, f"local://{folder}"

    def answer(self, request):
        api = f"/api/buckets/{self.bucket}"
        route = request.path.removeprefix(api)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            request.reply(401, headers={"X-Error-Message": f"Invalid credentials {SERVER_TEXT}"})
        elif route == "":
            facts = {"createdAt": "2026-03-02T09:00:00.000Z", "size": 0, "totalFiles": len(self.files)}
            request.reply(200, {"id": self.bucket, "private": self.private} | facts)
        elif route == "/paths-info":
            request.reply(200, [self.files[name] for name in json.loads(request.body)["paths"] if name in self.files])
        elif route in ("/xet-read-token", "/xet-write-token"):
            request.reply(200, {"casUrl": self.xet, "accessToken": "dummy", "exp": int(time.time()) + 3600})
        elif route == "/batch":
            for operation in map(json.loads, request.body.splitlines()):
                assert operation["type"] == "addFile"
                self._add(operation["path"], operation["xetHash"])
            request.reply(200, {"success": True, "failed": []})
        else:
            request.reply(404, headers={"X-Error-Code": "RepoNotFound", "X-Error-Message": SERVER_TEXT})

    def _add(self, name, xet_hash):
        self.files[name] = {"type": "file", "path": name, "xetHash": xet_hash, "size": len(self._read(xet_hash))}

    def _read(self, xet_hash):
        from hf_xet import XetFileInfo, XetSession

        group = XetSession().new_download_stream_group(endpoint=self.xet)
        return b"".join(group.download_stream(XetFileInfo(xet_hash)))

    def writes(self):
        return [request for request in self.requests if request[1].endswith("/batch")]

    def make_public(self):
        self.private = False

    def names(self):
        return sorted(self.files)

    def get(self, name):
        return self._read(self.files[name]["xetHash"])

    def put(self, name, data):
        from hf_xet import XetSession

        with XetSession().new_upload_commit(endpoint=self.xet) as commit:
            upload = commit.start_upload_bytes(data)
        self._add(name, upload.result().xet_info.hash)
