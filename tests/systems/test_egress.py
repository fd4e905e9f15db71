"""With `egress: []`, no content leaves in any field of a run or a result."""

import itertools
from typing import Any, Literal, get_args, get_origin

import msgspec

from oloproof.egress import restrict_result
from oloproof.model.result import Result
from tests.support.project import answering

CONTENT, NUMBER = "content=c0nt3nt", 987654.25

PUBLIC = {
    "Alignment": "baseline_id outdated",
    "CaseMove": "criteria",
    "CaseRecord": "id input_digest reference_digest reference_files group_id excluded labels",
    "Change": "id detail",
    "Check": "title",
    "Decision": "reason accepted_by",
    "Difference": "method",
    "Estimate": "method",
    "Execution": "digest",
    "Failure": "kind summary",
    "GateOptions": "accepted_by overridable",
    "Imported": "tool stamps model_graded skipped left_out",
    "LabelledVerdict": "key unit",
    "Mark": "metric scope run_id commit",
    "MediaItem": "mime_type sha256",
    "Metric": "id source version settings served_by files",
    "Override": "by reason",
    "Point": "run_id created_at commit version changes",
    "Policy": "files",
    "Rule": "id metric kind scope for_each place",
    "Run": "id project created_at job outage commit paths system_settings",
    "SystemInfo": "name version target",
    "Verdict": "facts predicted",
}
"""The text fields that may leave: ids, digests, our own words, and the suite's settings."""
KEYED_BY_CONTENT = {("Result", "slices")}


def filled(kind, text, place=("", "")):
    """A value of the type with nothing left empty, and `text(place)` wherever text fits."""
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not ...]
    if origin is Literal:
        return parts[0]
    if origin is tuple:
        items = [filled(part, text, place) for part in parts]
        return (
            ("metric", items[1])
            if place == ("Result", "collapsed") and len(items) > 1
            else tuple(items)
        )
    if origin is dict:
        return {text(place) if place in KEYED_BY_CONTENT else "key": filled(parts[1], text, place)}
    if origin:
        return filled(parts[0], text, place)
    if kind in (str, Any):
        return text(place)
    if kind in (bool, int, float):
        return kind(1)
    name = kind.__name__
    fields = {f.name: filled(f.type, text, (name, f.name)) for f in msgspec.structs.fields(kind)}
    return kind(**fields | FIXED.get(name, {}))


FIXED = {"Run": {"withheld": ()}, "Execution": {"measures": {"output.salary": NUMBER}}}


def test_no_field_of_a_result_escapes():
    """A new field that holds text fails here, until it is withheld or listed as public."""

    def text(place):
        is_public = place[1] in PUBLIC.get(place[0], "").split()
        return "public" if is_public else f"{CONTENT} in {'.'.join(place)}"

    result = filled(Result, text)
    left = msgspec.json.encode(restrict_result(result, [])).decode()
    assert {part.partition('"')[0] for part in left.split(f"{CONTENT} in ")[1:]} == set()
    assert str(NUMBER) not in left


def test_a_withheld_measure_is_missing_evidence_and_a_token_count_still_compares(project, serve):
    salaries = itertools.count(70123)
    extra = {"usage": {"total_tokens": 20}}
    service = serve(lambda r: answering()(r) | extra | {"salary": next(salaries)})
    metrics = [
        {"id": "pay", "type": "mean", "source": "output.salary", "range": [0, 100000]},
        {"id": "cost", "type": "mean", "source": "reply.usage.total_tokens", "range": [0, 99]},
    ]
    rules = [
        {
            "id": metric,
            "metric": metric,
            "kind": "non_inferiority",
            "margin": margin,
            "direction": "max",
        }
        for metric, margin in [("pay", 50000), ("cost", 50)]
    ]
    project.suite(service.url, 40, rules, metrics=metrics, egress=[], slices=["metadata.who"])
    rows = [{"input": {"n": n}, "expected": {"answer": n}} for n in range(40)]
    project.cases([row | {"metadata": {"who": f"Customer {n}"}} for n, row in enumerate(rows)])
    project.cli("run", "--out", "base.json")
    files = ["--markdown", "comment.md", "--junit", "junit.xml", "--out", "run.json"]
    run = project.cli("run", "--baseline", "base.json", "--json", *files)
    assert run.code == 3
    states = {decision["id"]: decision["state"] for decision in run.json["decisions"]}
    assert states == {"pay": "INSUFFICIENT_EVIDENCE", "cost": "PASS"}
    left = run.out + "".join(map(project.read, ["base.json", *files[1::2]]))
    assert "Customer" not in left
    assert [n for n in range(70123, 70203) if f"{n}.0" in left or f"{n:,}" in left] == []
