"""A service that costs next to nothing, so that only the caller is measured.

`POST /ask/MILLISECONDS/BYTES` echoes after a delay, with padding. `GET /count` counts the posts.
`POST /queue/MILLISECONDS/CAPACITY` works on that many calls at once and queues the rest, and
`POST /refuse/MILLISECONDS/CAPACITY` answers 429 to them.
`POST /v1/chat/completions` is a judge that passes everything.
"""

import asyncio
import json
import re
from collections import deque

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
VERDICT = {"role": "assistant", "content": '{"rationale": "It is fine.", "pass": true}'}


class Echo(asyncio.Protocol):
    posts = working = 0
    queue = deque()

    def connection_made(self, transport):
        self.transport, self.pending = transport, b""

    def data_received(self, data):
        self.pending += data
        head, separator, body = self.pending.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not separator or len(body) < int(length[1] if length else 0):
            return
        self.pending = b""
        self.answer(*head.decode().split(" ", 2)[:2], body)

    def answer(self, method, path, body):
        if method != "POST":
            return self.send(Echo.posts, with_body=method != "HEAD")
        Echo.posts += 1
        if path.startswith("/v1"):
            return self.send({"choices": [{"message": VERDICT, "finish_reason": "stop"}]})
        _, kind, delay, size = path.split("/")
        delay, padding = int(delay), int(size) * (kind == "ask")
        asked = json.loads(body)
        result = {"intent": asked["intent"], "order_id": asked["order_id"]}
        result |= {"note": (asked["message"] * padding)[:padding]} if padding else {}
        if kind == "refuse" and Echo.working >= int(size):
            return self.send({}, status=429)
        if kind != "ask":
            Echo.queue.append((self, delay, {"result": result}))
            return take_next() if Echo.working < int(size) else None
        if delay:
            return asyncio.get_running_loop().call_later(
                delay / 1000, self.send, {"result": result}
            )
        return self.send({"result": result})

    def send(self, document, with_body=True, status=200):
        body = json.dumps(document).encode()
        head = b"HTTP/1.1 %d OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.transport.write(head % (status, len(body)) + body * with_body)


def take_next():
    """Work on the call that has waited longest, and then on the next."""
    connection, delay, document = Echo.queue.popleft()
    Echo.working += 1

    def finish():
        connection.send(document)
        Echo.working -= 1
        if Echo.queue:
            take_next()

    asyncio.get_running_loop().call_later(delay / 1000, finish)


async def main():
    server = await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
