"""The `system` block of a suite."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from oloproof.model.files import MB
from oloproof.model.settings import Name, OneOrMany, Seconds, SettingError, Settings, Upper
from oloproof.usercode.settings import CallableSetting


class HttpSettings(Settings):
    url: str = Field(min_length=1, description="The endpoint.")
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] = "POST"
    version: Name | None = Field(None, description="What is deployed at the URL.")
    output_path: str | None = Field(None, description="Dotted path to the output in the reply.")
    parse_json: bool = Field(False, description="The output is text that holds JSON.")
    timeout_s: Seconds | None = Field(None, description="Deadline for one whole request.")
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    body: Any = Field(None, description="A template such as {q: '{{input.question}}'}.")
    stream: bool = Field(False, description="The reply is a stream of server-sent events.")
    retries: int = Field(2, ge=0, le=10)
    rate_limit: float | None = Field(None, gt=0, description="Requests per second.")
    ready_path: str | None = Field(None, description="A path that answers 2xx once it is up.")
    version_path: str | None = Field(None, description="Dotted path to the reported version.")
    max_reply_bytes: int = Field(32 * MB, gt=0, le=1024 * MB)

    @model_validator(mode="after")
    def _get_has_no_body(self) -> Self:
        if self.method == "GET" and self.body is not None:
            raise SettingError("a GET request has no body. Use `query`, or POST.", "body")
        return self


class SystemSettings(Settings):
    name: Name | None = None
    version: Name | None = Field(None, description="Names what is being tested.")
    callable: CallableSetting = Field(None, description="module:function, beside the config.")
    http: HttpSettings | None = None
    records: Annotated[list[Literal["media/v1"]], OneOrMany] = []
    timeout_s: Seconds = Field(60, description="Deadline for one call.")

    @model_validator(mode="after")
    def _one_way_to_call(self) -> Self:
        self.require_one_of("http", "callable")
        if self.http and self.http.version and self.version not in (None, self.http.version):
            raise SettingError("differs from `http.version`. Keep one of them.", "version")
        return self

    @property
    def declared_version(self) -> str | None:
        return self.version or (self.http.version if self.http else None)
