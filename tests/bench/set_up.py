"""From a fresh runner to a verdict: each tool's set-up, and then its run of 20 cases."""

import sys
import time

from tests.audit.table import Table
from tests.bench import comparison, environments
from tests.bench.timing import from_empty_caches, once
from tests.packaging.image import Image, run
from tests.support.processes import ROOT


def set_up_and_gate(folder, service):
    columns = "Tool", "Set-up", "First run", "Together", "Target for the set-up"
    table, url = Table("From nothing to a verdict on 20 cases", columns), f"{service}/ask/0/0"
    contestants = comparison.contestants(folder / "set-up", url, 20, 8)
    project = contestants["Oloproof"][1]

    def add(tool, set_up, first_run, target=None):
        times = (f"{seconds:.1f} s" for seconds in (set_up, first_run, set_up + first_run))
        table.add(tool, *times, f"{target} s" if target else "", met=set_up <= (target or set_up))

    started = time.perf_counter()
    python = run(sys.executable, "-I", ROOT / "oloproof/installer.py", folder / "native")
    installed = time.perf_counter() - started
    gate = once([python, "-m", "oloproof", "run"], project, {"PYTHONPATH": str(ROOT)})
    add("Oloproof, the native action", installed, gate.seconds, 4.5)

    image = Image(folder)
    megabytes, started = image.megabytes_added(project), time.perf_counter()
    assert image.run(project, {}, ["oloproof"], ["run"]).code == 0
    add("Oloproof, building its image", image.build_seconds, time.perf_counter() - started, 20)
    for tool, peer in comparison.PEER_FOLDERS.items():
        add(tool, environments.install_seconds(peer), from_empty_caches(*contestants[tool]).seconds)
    table.add(
        "The image adds to its base", f"{megabytes:.0f} MB", "", "", "350 MB", met=megabytes < 350
    )
    return table
