"""A stand-in for your service: it reads a customer's message for an intent and an order id."""

import argparse
import json
import os
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RULES = {
    "v1": {
        "order_id": r"order (\d{4})\b",
        "intents": {
            "cancel": r"cancel",
            "return": r"return|refund",
            "where_is_order": r"where is|track|shipped|arrive",
        },
    },
    "v2": {
        "order_id": r"(?:order (?:no\. )?|#)(\d{4})\b",
        "intents": {
            "cancel": r"cancel|\bstop\b|call off",
            "return": r"return|refund|send .*back",
            "where_is_order": r"where is|where's|track|shipped|arrive",
        },
    },
}


def extract(message, rules):
    text = message.lower()
    order = re.search(rules["order_id"], text)
    intents = (name for name, pattern in rules["intents"].items() if re.search(pattern, text))
    return {"intent": next(intents, "other"), "order_id": order and order[1]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        version, token = self.server.rules, self.server.token
        if self.path.partition("?")[0] != "/extract":
            return self.answer(404, {"error": "POST to /extract"})
        if token and self.headers.get("Authorization") != f"Bearer {token}":
            return self.answer(401, {"error": "a bearer token is required"})
        try:
            result = extract(json.loads(body)["message"], RULES[version])
        except (ValueError, KeyError, TypeError, AttributeError):
            return self.answer(400, {"error": "send JSON with a `message`"})
        return self.answer(200, {"result": result, "service": {"rules": version}})

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--rules", choices=RULES, default="v1")
    parser.add_argument("--require-token", action="store_true", help="the one in INTAKE_TOKEN")
    arguments = parser.parse_args()
    token = os.environ.get("INTAKE_TOKEN") if arguments.require_token else None
    if arguments.require_token and not token:
        parser.error("--require-token needs INTAKE_TOKEN in the environment")
    server = Server((arguments.host, arguments.port), Handler)
    server.rules, server.token = arguments.rules, token
    address = f"http://{arguments.host}:{server.server_port}/extract"
    print(f"intake service ({arguments.rules}) on {address}", flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
