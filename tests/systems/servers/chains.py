"""Serves scripted chains through LangServe, and prints the port."""

import itertools
import socket

import uvicorn
from fastapi import FastAPI
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.runnables import RunnableGenerator, RunnableParallel
from langserve import add_routes


def model(text):
    return GenericFakeChatModel(messages=itertools.cycle([text]))


async def failing(_inputs):
    yield "It is 42"
    raise ValueError


CHAINS = {
    "text": model("It is 42") | StrOutputParser(),
    "message": model("It is 42"),
    "json": model('{"n": 1, "answer": "It is 42"}') | JsonOutputParser(),
    "parallel": RunnableParallel(answer=model("It is 42") | StrOutputParser(), docs=lambda _: [1]),
    "error": RunnableGenerator(failing),
}

app = FastAPI()
for name, chain in CHAINS.items():
    add_routes(app, chain, path=f"/{name}", input_type=str)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="critical")).run([listener])
