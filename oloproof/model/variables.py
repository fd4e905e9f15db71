"""`${NAME}` in a setting."""

import os
import re

from oloproof.model.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)\}")


def required_variable(name: str, why: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise ConfigError(
        f"{name} is not set, or is empty. {why}. Export it, or in a workflow pass it under the "
        "step's `env:`."
    )
