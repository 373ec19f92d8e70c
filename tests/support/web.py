"""A web server on loopback, for the tests to fetch images from."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages = {}
        self.visits = []
        self.connections = 0

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def add(self, path, body=b"", status=200, headers=()):
        """`body` is bytes, or blocks of them to send with no length given. Returns the URL."""
        self.pages[path] = (status, dict(headers), body)
        return f"http://127.0.0.1:{self.server_port}{path}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append((self.path, self.headers))
        status, headers, body = self.server.pages[self.path]
        if isinstance(body, bytes):
            headers, body = {"Content-Length": len(body), **headers}, [body]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.writelines(body)

    def log_message(self, *_):
        """Keeps the tests' output quiet."""


@contextmanager
def running_site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
