"""The benchmark's cases and suites."""

import random

import numpy as np
from PIL import Image

from tests.support.project import Project

INTENTS = ["where_is_order", "cancel", "return", "other"]
SCHEMA = {
    "type": "object",
    "required": ["intent", "order_id"],
    "properties": {
        "intent": {"enum": INTENTS},
        "order_id": {"type": "string", "pattern": r"^\d+$"},
    },
}
EVALUATORS = [
    {"type": "json_schema", "criterion": "format_valid", "field": None, "schema": SCHEMA},
    {"type": "exact_match", "criterion": "intent_correct", "field": "intent"},
    {"type": "exact_match", "criterion": "order_id_correct", "field": "order_id"},
]
FLOOR = {"id": "floor", "metric": "intent_correct", "min": 0.7}


def cases(count, failing=0):
    """The service echoes each input, so the `failing` share of cases expect another intent."""
    chance = random.Random(count)
    for number in range(count):
        fields = {"intent": chance.choice(INTENTS), "order_id": str(1000 + number)}
        message = f"This is about order {fields['order_id']}, which I placed last week."
        expected = fields | {"intent": "none"} if number % 100 < failing * 100 else fields
        yield {"id": f"c{number}", "input": {"message": message, **fields}, "expected": expected}


def http_suite(folder, url, count, in_flight, failing=0, **keys):
    project = Project(folder)
    project.cases(cases(count, failing))
    system = {"name": "echo", "http": {"url": url, "version": "v1", "output_path": "result"}}
    project.config(
        **{"system": system, "evaluators": EVALUATORS, "concurrency": {"system": in_flight}} | keys
    )
    project.policy(FLOOR)
    return project


def media_suite(folder, count=200):
    """Photograph-like JPEGs of 3 megapixels, each against one reference."""
    project, chance = Project(folder), np.random.default_rng(3)
    scene = Image.fromarray(chance.integers(0, 255, (12, 16, 3), np.uint8)).resize((2000, 1500), 3)
    scene.resize((800, 600)).save(folder / "reference.jpg")
    grain = chance.normal(0, 6, (1500, 2000, 1))
    for number in range(count):
        pixels = np.clip(np.asarray(scene) + np.roll(grain, number, 0), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=85)
    project.cases({"id": f"c{n}", "input": {"file": f"{n}.jpg"}} for n in range(count))
    source = """
        from oloproof import current_case, media_file
        def show(case):
            current_case().media([media_file(case["file"])])
            return {"ok": True}
    """
    project.write("app.py", source)
    project.policy(FLOOR | {"metric": "looks_right"})
    return project


MEDIA_KEYS = {
    "system": {"name": "shots", "version": "v1", "callable": "app:show", "records": ["media/v1"]},
    "evaluators": [
        {
            "type": "media_check",
            "criterion": "fits",
            "kind": "image",
            "formats": ["jpeg"],
            "max_width": 2000,
        },
        {
            "type": "image_matches_reference",
            "criterion": "looks_right",
            "reference_file": "reference.jpg",
        },
    ],
}
