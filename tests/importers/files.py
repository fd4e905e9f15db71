"""The samples that the real tools wrote, and ways to decide on them."""

import io
import json
import re
import struct
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import zstandard

from oloproof.engine.comparison import compare_runs
from oloproof.importers.run import import_results
from tests.importers.tools import SAMPLES

TOOLS = ("promptfoo", "inspect", "lm_eval", "pytest", "jest", "deepeval")


def sample(name):
    """A sample's main file."""
    return max((SAMPLES / name).iterdir(), key=lambda path: not path.name.startswith("results_"))


def sample_json(name):
    return json.loads(sample(name).read_bytes())


def entries(archive):
    """The contents of an Inspect archive, by name."""
    found = {}
    for entry in zipfile.ZipFile(io.BytesIO(archive)).infolist():
        start = entry.header_offset + 30
        start += sum(struct.unpack_from("<HH", archive, entry.header_offset + 26))
        packed = archive[start : start + entry.compress_size]
        found[entry.filename] = zstandard.decompress(packed, entry.file_size)
    return found


def archive_of(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def fresh(name):
    """A sample's files, by name, as if the tool had written them just now."""
    now = datetime.now(UTC)

    def redated(content):
        moment = now.replace(tzinfo=None).isoformat(timespec="microseconds").encode()
        content = re.sub(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?", moment, content)
        return re.sub(rb'"date": [\d.]+', b'"date": %f' % now.timestamp(), content)

    files = {}
    for path in (SAMPLES / name).iterdir():
        content = path.read_bytes()
        if path.suffix == ".eval":
            files["log.eval"] = archive_of({n: redated(c) for n, c in entries(content).items()})
        else:
            files[re.sub(r"\d", "1", path.name)] = redated(content)
    return files


def imported(*paths, config=Path("/nowhere/oloproof.yaml"), **options):
    return import_results([str(path) for path in paths], config, **options)


def compared(after, before, **options):
    return compare_runs(imported(after, **options), imported(before, **options))


def states(run):
    return {record.id: record.state for record in run.cases}


def counts(run, metric="passed"):
    """How many results passed, failed and are missing, as the tools count them."""
    verdicts = [a.verdicts.get(metric) for record in run.cases for a in record.attempts]
    values = [verdict and verdict.value for verdict in verdicts]
    return values.count(1), values.count(0), values.count(None)


def reasons(result):
    return {decision.rule.id: decision.reason for decision in result.decisions}
