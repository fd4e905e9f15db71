"""An OpenAI-compatible server with no model behind it, so that the example runs offline.

It reads the colour at the centre of the image and ignores the shape, which makes it lenient.
"""

import argparse
import base64
import io
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image, ImageColor

COLOURS = {ImageColor.getrgb(c): c for c in ("red", "orange", "yellow", "green", "blue", "purple")}


def judge(parts):
    url = next(part["image_url"]["url"] for part in parts if part["type"] == "image_url")
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    colour = COLOURS.get(image.getpixel((image.width // 2, image.height // 2)), "unknown")
    caption = json.loads(parts[-1]["text"])["output"]["caption"]
    return {"rationale": f"The shape is {colour}.", "pass": colour in caption}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"content": json.dumps(judge(request["messages"][-1]["content"]))}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8790)
    server = ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Handler)
    print(f"Judging at http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
