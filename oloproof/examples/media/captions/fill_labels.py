"""Fills in a sheet from `oloproof labels export`, to save you the typing in this example.

These labels are computed from what each picture was asked to show. No person made them, and a
real judge needs the labels of people who looked at its outputs.
"""

import csv
import json
import sys
from pathlib import Path

sheet = Path(sys.argv[1])
with sheet.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
for row in rows:
    asked, caption = json.loads(row["input"]), json.loads(row["output"])["caption"]
    row["passed"] = asked["colour"] in caption and asked["shape"] in caption
with sheet.open("w", encoding="utf-8-sig", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
