"""One loopback HTTP server for every API, under `/<api>/`, and the faults of its wire."""

import json
import sys
import threading
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.rig.google.discovery import Method
from tests.rig.network import Network, Slice

STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    412: "FAILED_PRECONDITION",
    416: "OUT_OF_RANGE",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
LOST_REPLY = "the call takes effect, and the connection closes"


class RefusalError(Exception):
    """An error as Google's APIs send it."""

    def __init__(self, code, message, status=None):
        super().__init__(message)
        self.code = code
        self.body = {"code": code, "message": message, "status": status or STATUSES[code]}


def require(condition, message, code=400, status=None):
    if not condition:
        raise RefusalError(code, message, status)


def now():
    return rfc3339(datetime.now(UTC))


def rfc3339(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def paged(call, key, items):
    start = int(call.query.get("pageToken", 0))
    end = start + min(int(call.query.get("pageSize", 100)), 500)
    return {key: items[start:end]} | ({"nextPageToken": str(end)} if end < len(items) else {})


def serves(*method_ids):
    """Mark a function as the handler of these methods. It gets the call, then the path's parts."""

    def mark(function):
        function.methods = [Method(method_id) for method_id in method_ids]
        return function

    return mark


@dataclass
class Call:
    method: str
    query: dict
    body: dict | bytes
    caller: str
    path: str = ""
    parts: list = field(default_factory=list)
    headers: Message = field(default_factory=Message)


@dataclass
class Reply:
    """What a handler returns where a body is not enough."""

    code: int
    body: dict | bytes | Slice
    headers: dict = field(default_factory=dict)
    is_object: bool = False


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the usual 5, parallel clients wait a second to connect.

    def __init__(self, project, services):
        super().__init__(("127.0.0.1", 0), Handler)
        self.project = project
        self.lock = threading.RLock()
        self.calls, self.network = [], Network()
        self.faults = defaultdict(list)  # the end of a method's id -> what its next calls meet
        self.bugs = []  # faults of the stand-in itself
        self.routes = [
            (method, getattr(service, name))
            for service in services
            for name in dir(type(service))
            for method in getattr(getattr(type(service), name), "methods", [])
        ]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up at any time
            super().handle_error(request, client_address)

    def route(self, verb, path):
        _, api, rest = path.split("/", 2)
        if api == "storage":  # Google's library asks for an object's content under this path.
            rest = rest.removeprefix("download/")
        for method, handler in self.routes:
            if method.api == api and (parts := method.match(verb, "/" + rest)) is not None:
                return method, handler, [unquote(part) for part in parts]
        self.bugs.append(f"no handler for {verb} {path}")
        raise RefusalError(400, f"The stand-in does not serve {verb} {path}")

    def answer(self, verb, url, headers, data):
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        # The address of a resumable upload is in no discovery document. It takes PUT and POST.
        method, handler, parts = self.route("POST" if "upload_id" in query else verb, url.path)
        body = data if "uploadType" in query else json.loads(data or "{}") or {}
        caller = self.project.authenticate(headers)
        call = Call(method.id, query, body, caller, url.path, parts, headers)
        self.calls.append(call)
        fault = self._next_fault(method)
        if isinstance(fault, RefusalError):
            raise fault
        self.project.authorize(call)
        problems = method.query_problems([name for name in query if name != "upload_id"])
        if isinstance(body, dict):
            problems += method.problems("request", _meant(body, call))
        require(not problems, f"Invalid JSON payload received. {' '.join(problems)}")
        reply = handler(call, *parts)
        if isinstance(reply, dict):
            self.bugs += method.problems("response", reply)
        if fault == LOST_REPLY:
            raise ConnectionAbortedError
        return reply

    def _next_fault(self, method):
        for ending, faults in self.faults.items():
            if faults and method.id.endswith(ending):
                return faults.pop(0)
        return None


def _meant(body, call):
    """Terraform sends nulls and one field of its own, which Google ignores. gpujob may not."""
    if call.method.startswith(("batch.", "aiplatform.", "run.", "logging.", "cloudbuild.")):
        return body
    return without_blanks(body)


def without_blanks(body):
    def tidy(fields):
        return {k: v for k, v in fields.items() if v is not None and k != "initialNatIps"}

    return json.loads(json.dumps(body), object_hook=tidy)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        try:
            data = self.read_body()
            self.server.network.wait()
            # Google's clients look for a metadata server, and are sent here to find none.
            require(url.path != "/" and "/computeMetadata/" not in url.path, "Not Found", 404)
            if url.path == "/token":
                self.reply(200, self.server.project.exchange_key(dict(parse_qsl(data.decode()))))
            else:
                with self.server.lock:
                    reply = self.server.answer(self.command, url, self.headers, data)
                self.reply(**vars(reply if isinstance(reply, Reply) else Reply(200, reply)))
        except RefusalError as refusal:
            self.reply(refusal.code, {"error": refusal.body})
        except ConnectionError:
            self.close_connection = True
        except Exception:
            self.server.bugs.append(traceback.format_exc())
            self.reply(400, {"error": {"code": 400, "message": traceback.format_exc()}})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve  # noqa: N815

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            size = int(self.rfile.readline().strip() or "0", 16)
            chunks.append(self.read_exactly(size + len("\r\n"))[:size])
        return b"".join(chunks)

    def read_exactly(self, size):
        """A call whose sender dies on the way has no effect."""
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionAbortedError
        return data

    def reply(self, code, body, headers=None, is_object=False):
        is_json = isinstance(body, dict)
        data = json.dumps(body).encode() if is_json else body
        self.send_response(code)
        self.send_header("Content-Type", "application/json" if is_json else "text/plain")
        self.send_header("Content-Length", str(len(data)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(self.server.network.carry(data) if is_object else [data])

    def log_message(self, *_):
        pass
