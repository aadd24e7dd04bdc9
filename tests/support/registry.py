"""A stand-in for a Schema Registry on loopback: the part of its REST API that serialisers use."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlparse


class StandInRegistry:
    def __init__(self):
        self.schemas = []
        self.subjects = {}
        self.contexts = {}
        """By subject, a schema outside the default context. A look-up has to name that subject."""
        self.requests = []
        self.status = None
        """If set, every request gets this HTTP status."""
        self.register_status = None
        self.is_hanging_up = False
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, schema):
        """Takes the body of a registration, and returns the id."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        number = self.schemas.index(schema) + 1
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def answer(self, path, body, subject=None):
        self.requests.append(path)
        self.answering.wait(120)
        if self.status:
            return _error(self.status, self.status)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions", path):
            if self.register_status:
                return _error(self.register_status, self.register_status)
            return self._found(self.add(found[1], body))
        if found := re.fullmatch(r"/subjects/([^/]+)", path):
            known = [n for n in self.subjects.get(found[1], []) if self.schemas[n - 1] == body]
            return self._found(known[0] if known else 0)
        if found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            return self._found(self.subjects[found[1]][int(found[2]) - 1])
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            return (200, self.contexts[subject]) if subject in self.contexts else self._found(int(found[1]))
        if found := re.fullmatch(r"/schemas/guids/(.+)", path):
            return self._found(uuid.UUID(found[1]).int)
        return _error(404, 404)

    def _found(self, number):
        if not 1 <= number <= len(self.schemas):
            return _error(404, 40403)
        return 200, {**self.schemas[number - 1], "id": number, "guid": str(uuid.UUID(int=number))}


def _error(status, code):
    return status, {"error_code": code, "message": f"Error {code}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.registry.is_hanging_up:
            return
        url = urlparse(self.path)
        subject = dict(parse_qsl(url.query)).get("subject")
        status, answer = self.server.registry.answer(unquote(url.path), json.loads(body or "{}"), subject)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass
