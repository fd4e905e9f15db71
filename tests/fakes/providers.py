"""Stand-ins for model providers. Each refuses what the real service is known to refuse."""

import base64
import io
import json
from dataclasses import dataclass, field
from email.parser import BytesParser
from email.policy import HTTP
from string import ascii_lowercase

import filetype
from PIL import Image

from tests.support.service import Reply

KEY = "sk-test-4f9c2a7e1b"
USAGE = (120, 15)
ANSWER_KEYS = {bool: "pass", int: "score", float: "score", str: "winner"}


class Refused(Exception):
    def __init__(self, message, status=400, param=None):
        self.message, self.status, self.param = message, status, param


def require(condition, *refusal, **details):
    if not condition:
        raise Refused(*refusal, **details)


@dataclass
class Seen:
    """One question, as the model would meet it."""

    body: dict
    system: str
    parts: list = field(default_factory=list)
    """Text, images and (format, bytes) of sounds, in order."""

    @property
    def case(self):
        return json.loads(self.parts[-1])

    @property
    def names(self):
        return [part for part in self.parts[:-1] if isinstance(part, str)]

    @property
    def images(self):
        return [part for part in self.parts if isinstance(part, Image.Image)]

    @property
    def sounds(self):
        return [part for part in self.parts if isinstance(part, tuple)]


@dataclass
class Said:
    """The model's own words, and how it stopped: "end", "length", "refusal" or anything else."""

    text: str | None
    ending: str = "end"


def _image(data, claimed, accepted):
    raw = base64.b64decode(data, validate=True)
    require(claimed in accepted, f"unsupported image type {claimed}")
    require(filetype.guess_mime(raw) == claimed, "the image does not match its media type")
    return Image.open(io.BytesIO(raw))


def _strict_schema(schema):
    require(schema.get("additionalProperties") is False, "additionalProperties must be false")
    require(set(schema["required"]) == set(schema["properties"]), "every property is required")


class _Provider:
    """Call `judge(seen)` for each valid question.

    It returns a bool, a score, "A", "B" or "tie", a Said or a Reply.
    """

    key = KEY

    def __init__(self, judge=lambda seen: True, refuses=(), hears=lambda audio: "hello"):
        self.judge, self.refuses, self.hears = judge, refuses, hears
        self.seen, self.heard, self.embedded, self.refusals = [], [], [], []

    def __call__(self, request):
        try:
            given = self.key_in(request.headers)
            require(self.key in (None, given), f"Incorrect API key provided: {given}", 401)
            if request.path == "/v1/audio/transcriptions":
                return self.transcribe(request)
            if request.path == "/v1/embeddings":
                return self.embed(request)
            require((request.method, request.path) == ("POST", self.path), "not found", 404)
            require(request.headers["content-type"] == "application/json", "not JSON")
            require(len(request.body) <= self.max_bytes, "request too large", 413)
            for name in set(self.refuses) & set(request.json):
                raise Refused(f"Unsupported value: '{name}' with this model.", param=name)
            self.seen.append(seen := self.read(request))
        except Refused as refusal:
            self.refusals.append(refusal.message)
            return Reply.of(self.error(refusal), refusal.status)
        said = self.judge(seen)
        if key := ANSWER_KEYS.get(type(said)):
            assert f'under "{key}"' in seen.system
            said = Said(json.dumps({"rationale": "It is as the rubric says.", key: said}))
        return self.reply(said) if isinstance(said, Said) else said

    def transcribe(self, request):
        raise Refused("not found", 404)

    embed = transcribe


class OpenAI(_Provider):
    provider, path, max_bytes = "openai", "/v1/chat/completions", 50_000_000
    image_types = ("image/png", "image/jpeg", "image/gif", "image/webp")

    def key_in(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, refusal):
        details = {"type": "invalid_request_error", "param": refusal.param, "code": None}
        return {"error": {"message": refusal.message, **details}}

    def check_fields(self, body):
        known = {"model", "messages", "response_format", "max_completion_tokens", "temperature"}
        require(set(body) <= known, f"Unsupported parameter: {set(body) - known}")
        require(None not in body.values(), "null is not a value")

    def read(self, request):
        body = request.json
        self.check_fields(body)
        if wanted := body.get("response_format"):
            require(wanted["type"] == "json_schema" and wanted["json_schema"]["name"], "no name")
            _strict_schema(wanted["json_schema"]["schema"])
        system, user = body["messages"]
        require((system["role"], user["role"]) == ("system", "user"), "unexpected roles")
        if isinstance(user["content"], str):
            return Seen(body, system["content"], [user["content"]])
        return Seen(body, system["content"], [self.part(part, body) for part in user["content"]])

    def part(self, part, body):
        if part["type"] == "text":
            return part["text"]
        if part["type"] == "image_url":
            claimed, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
            return _image(data, claimed, self.image_types)
        sound, raw = part["input_audio"], base64.b64decode(part["input_audio"]["data"])
        require(sound["format"] in ("wav", "mp3"), "unsupported audio format")
        require(filetype.guess_extension(raw) == sound["format"], "the audio is not that format")
        require("response_format" not in body, "'json_schema' is not supported with this model")
        return sound["format"], raw

    def reply(self, said):
        refused = said.ending == "refusal"
        message = {"content": None, "refusal": said.text} if refused else {"content": said.text}
        ending = "stop" if said.ending in ("end", "refusal") else said.ending
        return {
            "choices": [{"message": {"role": "assistant", **message}, "finish_reason": ending}],
            "usage": {"prompt_tokens": USAGE[0], "completion_tokens": USAGE[1]},
        }

    def transcribe(self, request):
        require(len(request.body) <= 26_214_400, "Maximum content size limit exceeded", 413)
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        form = BytesParser(policy=HTTP).parsebytes(head + request.body).iter_parts()
        parts = {part.get_param("name", header="content-disposition"): part for part in form}
        require({"file", "model"} <= set(parts), "file and model are required")
        fields = {name: part.get_payload(decode=True) for name, part in parts.items()}
        suffix = parts["file"].get_filename().rpartition(".")[2]
        require(filetype.guess_extension(fields["file"]) == suffix, "Invalid file format.")
        require(fields["model"] != b"gpt-transcribe" or "language" not in fields, "use languages")
        self.heard.append(fields)
        said = self.hears(fields["file"])
        return {"text": said, "usage": {"total_tokens": 9}} if isinstance(said, str) else said

    def embed(self, request):
        """A text's vector counts each of its letters. A word is a token."""
        body = request.json
        require({"model", "input"} <= set(body) <= {"model", "input", "encoding_format"}, "fields")
        require(0 < len(body["input"]) <= 2048 and all(body["input"]), "'$.input' is invalid.")
        self.embedded += body["input"]
        rows = [
            {"index": n, "embedding": [float(text.lower().count(c)) for c in ascii_lowercase]}
            for n, text in enumerate(body["input"])
        ]
        tokens = sum(len(text.split()) for text in body["input"])
        return {"data": rows[::-1], "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


class Azure(OpenAI):
    """A deployment's own URL, at which a bearer token is taken for an Entra ID token."""

    path = "/openai/deployments/judge/chat/completions"

    def key_in(self, headers):
        return headers.get("api-key")


class Gemini(OpenAI):
    """It refuses a key with a 400, and wraps each error in a list."""

    provider = "openai_compatible"

    def __call__(self, request):
        if self.key_in(request.headers) == self.key:
            return super().__call__(request)
        message = "API key not valid. Please pass a valid API key."
        return Reply.of([{"error": {"code": 400, "message": message}}], 400)

    def check_fields(self, body):
        require("messages" in body, "contents is not specified")


class Compatible(OpenAI):
    """The strictest of Ollama, vLLM and llama.cpp on each point."""

    provider, key, image_types = "openai_compatible", None, ("image/png", "image/jpeg")

    def check_fields(self, body):
        # Ollama would ignore the first, and sample at 1.0 without the second.
        require("max_completion_tokens" not in body, "unknown cap")
        require("temperature" in body, "sampling was left to chance")


class Vllm(Compatible):
    """A model with a context of 1,000 tokens, which must hold the prompt and the whole cap."""

    def check_fields(self, body):
        asked = len(json.dumps(body["messages"])) // 4 + body.get("max_tokens", 0)
        refusal = (
            f"This model's maximum context length is 1000 tokens. However, you requested {asked}."
        )
        require(asked <= 1000, refusal)


class Anthropic(_Provider):
    provider, path, max_bytes = "anthropic", "/v1/messages", 32_000_000
    image_types = OpenAI.image_types

    def key_in(self, headers):
        return headers.get("x-api-key")

    def error(self, refusal):
        details = {"type": "invalid_request_error", "message": refusal.message}
        return {"type": "error", "error": details}

    def read(self, request):
        body, version = request.json, request.headers["anthropic-version"]
        require(version in ("2023-06-01", "2026-10-21"), "anthropic-version is required")
        needed = {"model", "max_tokens", "messages"}
        known = {*needed, "system", "output_config", *["temperature"] * (version == "2023-06-01")}
        require(needed <= set(body) <= known, f"unexpected or absent: {set(body) ^ needed}")
        if config := body.get("output_config"):
            require(config["format"]["type"] == "json_schema", "unknown format")
            _strict_schema(config["format"]["schema"])
        (user,) = body["messages"]
        require(user["role"] == "user", "the last turn must be the user's")
        return Seen(body, body["system"], [self.block(block) for block in user["content"]])

    def block(self, block):
        require(block["type"] in ("text", "image"), f"unknown block {block['type']}")
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must be non-empty")
            return block["text"]
        source = block["source"]
        require(len(source["data"]) <= 5_242_880, "image exceeds 5 MB maximum")
        image = _image(source["data"], source["media_type"], self.image_types)
        require(max(image.size) <= 8000, "image dimensions exceed 8000 pixels")
        return image

    def reply(self, said):
        thought = {"type": "thinking", "thinking": '{"rationale": "a draft", "pass": true}'}
        ending = {"end": "end_turn", "length": "max_tokens"}.get(said.ending, said.ending)
        return {
            "content": [thought, *[{"type": "text", "text": said.text}] * (said.text is not None)],
            "stop_reason": ending,
            "usage": {"input_tokens": USAGE[0], "output_tokens": USAGE[1]},
        }


PROVIDERS = [OpenAI, Compatible, Anthropic]
