"""`concurrency: {system: auto}` beside the best fixed setting, which is the service's capacity."""

import json
import subprocess

from tests.audit.table import Table
from tests.bench import suites
from tests.bench.timing import OURS, from_empty_caches

# Calls that the service works on at once, cases, and milliseconds a call.
SERVICES = [(4, 200, 100), (48, 1000, 250), (400, 6000, 500)]
TARGET = 1.3


def auto_concurrency(folder, service):
    columns = ("Capacity", "Beyond it", "Cases", "Fixed", "auto", "Ratio", "Missing")
    table = Table(f"Concurrency (at most {TARGET} times the best fixed setting)", columns)
    for capacity, count, delay in SERVICES:
        for kind in ("queue", "refuse"):
            here, url = folder / f"{kind}-{capacity}", f"{service}/{kind}/{delay}/{capacity}"
            seconds = []
            for in_flight in (capacity, "auto"):
                suites.http_suite(here, url, count, in_flight)
                seconds.append(from_empty_caches([OURS, "run"], here).seconds)
            decided = subprocess.run(
                [OURS, "gate", "latest", "--json"], cwd=here, capture_output=True
            )
            missing = sum(map(len, json.loads(decided.stdout)["missing"].values()))
            fixed, auto = seconds
            figures = f"{fixed:.1f} s", f"{auto:.1f} s", f"{auto / fixed:.2f}", missing
            met = auto <= TARGET * fixed and not missing
            table.add(capacity, kind, f"{count:,} of {delay} ms", *figures, met=met)
    return table
