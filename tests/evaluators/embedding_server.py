"""Serve all-MiniLM-L6-v2 at /v1/embeddings, and print the port. It runs in its own environment."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(text):
    encoded = tokenizer.encode(text)
    ids = np.array([encoded.ids[: sum(encoded.attention_mask)]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return session.run(None, inputs)[0][0].mean(axis=0).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        data = [{"index": n, "embedding": embed(text)} for n, text in enumerate(texts)]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
