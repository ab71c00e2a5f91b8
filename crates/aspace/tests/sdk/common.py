"""What both clients need: the gateway's keys, and somewhere to receive notifications."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet


def verifier(url):
    keys = PyJWKSet.from_dict(httpx.get(f"{url}/.well-known/jwks.json", trust_env=False).json())
    return create_signature_verifier(lambda kid, _: keys[kid], ["EdDSA"])


def rejects(verify, card):
    try:
        verify(card)
    except Exception:  # noqa: BLE001
        return True
    return False


def webhook():
    """Its URL, and a queue of each notification's token and body."""
    received = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.put((self.headers["X-A2A-Notification-Token"], body))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/", received
