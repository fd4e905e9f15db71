"""`make schemas`: write the JSON Schemas that editors use."""

import json

from oloproof.suite.editor_schema import config_schema, policy_schema
from tests.support.processes import ROOT


def published():
    schemas = {"suite.json": config_schema(), "policy.json": policy_schema()}
    return {
        ROOT / "docs/schemas" / name: json.dumps(s, indent=2) + "\n" for name, s in schemas.items()
    }


if __name__ == "__main__":
    for path, text in published().items():
        path.write_text(text, "utf-8")
