"""The `system` block of a suite."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from oloproof.files import MB
from oloproof.model.case import Case
from oloproof.model.errors import suggest
from oloproof.model.values import ABSENT, lookup, paths_in
from oloproof.settings import Lower, Name, OneOrMany, Seconds, SettingError, Settings, Upper
from oloproof.systems.template import from_json_text, paths_named, role_of, unfillable, values_of
from oloproof.usercode.process import CallableSetting

MAX_TURNS = 200


class MediaSettings(Settings):
    outputs: Annotated[list[str], OneOrMany] = Field(
        [], description="Dotted paths in the reply that hold base64, a data URL or a URL."
    )
    hosts: Annotated[list[Annotated[str, Lower]], OneOrMany] = Field(
        [], description="Other hosts that media may be fetched from."
    )
    inputs: Annotated[list[str], OneOrMany] = Field(
        [], description="Paths such as input.photo whose files are sent."
    )
    send_as: Annotated[Literal["data_url", "base64", "multipart", "body"], Lower] = "data_url"
    folder: str = Field("oloproof-media", min_length=1, description="Where replies' files go.")
    max_bytes: int = Field(2048 * MB, gt=0, description="The largest binary body or download.")

    @field_validator("hosts")
    @classmethod
    def _are_hosts(cls, hosts: list[str]) -> list[str]:
        if not all(re.fullmatch(r"(\*\.)?[\w.-]+(:\d+)?", host) for host in hosts):
            raise ValueError("write each as cdn.example.com, *.example.com or HOST:PORT.")
        return hosts

    @field_validator("inputs")
    @classmethod
    def _are_in_the_input(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if path.partition(".")[0] != "input":
                raise ValueError(f"start from the case's input, as in `input.{path}`.")
        return list(dict.fromkeys(paths))


def _switch_to_block(value: Any) -> Any:
    """`true` stands for a block of defaults, and `false` for no block."""
    if isinstance(value, bool):
        return {} if value else None
    return value


Method = Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper]


class AfterSettings(Settings):
    url: str = Field(min_length=1, description="A path such as /sessions/{{session}}, or a URL.")
    method: Method = "GET"


class HttpSettings(Settings):
    url: str = Field(min_length=1, description="The endpoint.")
    method: Method = "POST"
    version: Name | None = Field(None, description="What is deployed at the URL.")
    output_path: str | None = Field(None, description="Dotted path to the output in the reply.")
    parse_json: bool = Field(False, description="The output is text that holds JSON.")
    timeout_s: Seconds | None = Field(None, description="Deadline for one whole request.")
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    body: Any = Field(None, description="A template such as {q: '{{input.question}}'}.")
    stream: Annotated[bool | Literal["deltas", "cumulative"], Lower] = Field(
        False, description="The reply is a stream; `deltas` and `cumulative` say how to join it."
    )
    stream_event: Name | None = Field(None, description="The kind of event that holds the output.")
    turns: Name | None = Field(None, description="The path in a case of a list of user turns.")
    after: AfterSettings | None = Field(None, description="A last request, for the end state.")
    retries: int = Field(2, ge=0, le=10)
    rate_limit: float | None = Field(None, gt=0, description="Requests per second.")
    ready_path: str | None = Field(None, description="A path that answers 2xx once it is up.")
    version_path: str | None = Field(None, description="Dotted path to the reported version.")
    max_reply_bytes: int = Field(32 * MB, gt=0, le=1024 * MB)
    media: Annotated[
        MediaSettings | None,
        BeforeValidator(_switch_to_block, json_schema_input_type=MediaSettings | bool | None),
    ] = Field(None, description="Record media; `true` records a binary body.")

    @field_validator("stream", mode="wrap")
    @classmethod
    def _is_a_way_to_stream(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("write true, false, `deltas` or `cumulative`.") from None

    @field_validator("body")
    @classmethod
    def _json_text_is_json(cls, body: Any, info: ValidationInfo) -> Any:
        headers = {name.lower(): value for name, value in info.data.get("headers", {}).items()}
        if not isinstance(body, str) or headers.get("content-type", "").startswith("text/"):
            return body
        if (parsed := from_json_text(body)) is ABSENT:
            raise ValueError("this starts like JSON, but is not valid JSON. Write it as YAML keys.")
        return parsed

    @model_validator(mode="after")
    def _get_has_no_body(self) -> Self:
        if self.method == "GET" and self.body is not None:
            raise SettingError("a GET request has no body. Use `query`, or POST.", "body")
        if self.method == "GET" and self.media and self.media.inputs:
            raise SettingError("a GET request cannot carry files. Use POST.", "media", "inputs")
        return self

    @model_validator(mode="after")
    def _media_comes_whole(self) -> Self:
        if self.stream and self.media and self.media.outputs:
            raise SettingError("cannot be read from a stream.", "media", "outputs")
        return self

    def check_cases(self, cases: Sequence[Case]) -> None:
        """Raise SettingError unless every request of every case can be filled in."""
        templates = {key: getattr(self, key) for key in ("url", "query", "headers", "body")}
        roots = {path.partition(".")[0] for path in paths_named(templates)}
        sends_turn = bool(roots & {"turn", "messages"})
        if self.turns:
            for case in cases:
                _check_turns(case, self.turns)
        if self.turns and not sends_turn:
            raise SettingError("no request holds the turn. Put {{turn}} or {{messages}} in `body`.")
        if sends_turn and not self.turns:
            raise SettingError("{{turn}} and {{messages}} need `turns`, such as `input.turns`.")
        for key, template in (templates | {"after": self.after and self.after.url}).items():
            if problem := unfillable(template, cases, self.turns):
                raise SettingError(problem, key)


def _check_turns(case: Case, path: str) -> None:
    turns = lookup(values_of(case), path)
    if turns is ABSENT:
        problem = f"has no `{path}`. {suggest(path, paths_in(values_of(case)), 'values')}"
    elif not (isinstance(turns, list) and 1 <= len(turns) <= MAX_TURNS):
        problem = f"must have a list of 1 to {MAX_TURNS} turns at `{path}`."
    elif any(role_of(turn) not in (None, "user") for turn in turns):
        problem = f"has a message at `{path}` that is not the user's. List only the user's turns."
    else:
        return
    raise SettingError(f"case `{case.id}` {problem}", "turns")


class SystemSettings(Settings):
    name: Name | None = None
    version: Name | None = Field(None, description="Names what is being tested.")
    callable: CallableSetting = Field(None, description="module:function, beside the config.")
    http: HttpSettings | None = None
    url: str | None = Field(None, min_length=1, description="A callable's current_case().url.")
    records: Annotated[list[Literal["media/v1"]], OneOrMany] = []
    timeout_s: Seconds = Field(60, description="Deadline for one call.")

    @model_validator(mode="after")
    def _one_way_to_call(self) -> Self:
        if self.url and not self.callable:
            raise SettingError("this key is for a `callable`. Put it under `http`.", "url")
        self.require_one_of("http", "callable")
        if self.http and self.http.version and self.version not in (None, self.http.version):
            raise SettingError("differs from `http.version`. Keep one of them.", "version")
        return self

    @property
    def declared_version(self) -> str | None:
        return self.version or (self.http.version if self.http else None)
