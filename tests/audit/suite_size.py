"""What a suite of each size can show at best."""

import math

from oloproof import stats
from tests.audit.table import Table

SIZES = (20, 50, 100, 200, 500, 1000, 2000, 5000)


def what_each_size_can_show(full):
    table = Table(
        "What a suite can show, rounded outward (margins in points)",
        ("Cases", "Floor, all pass", "Margin, unchanged", "Margin, 3% gained and 3% lost"),
    )
    for n in SIZES if full else SIZES[:3]:
        churn = math.ceil(3 * n / 100)
        table.add(
            n,
            f"{math.floor(1000 * stats.rate_interval(n, n).lower) / 10}%",
            _margin(stats.paired_rate_interval(0, 0, n)),
            f"{_margin(stats.paired_rate_interval(churn, churn, n))} ({churn} each way)",
        )
    return table


def _margin(interval):
    return f"{math.ceil(-10_000 * interval.lower) / 100:.2f}"
