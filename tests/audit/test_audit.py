import pytest

from oloproof import stats
from tests.audit import __main__ as audit
from tests.audit import enumerated, simulated
from tests.audit.sections import SECTIONS
from tests.audit.table import Table


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.__name__)
def test_a_quick_audit_meets_every_target(section):
    table = section(full=False)
    assert table.rows
    assert table.misses == []


@pytest.mark.parametrize("confidence", [0.8, 0.99, 0.9999])
def test_paired_bounds_keep_their_guarantee_at_other_confidences(confidence):
    assert enumerated.worst_paired_errors(15, confidence).max() <= (1 - confidence) / 2


@pytest.mark.parametrize(
    ("method", "confidence", "section"),
    [
        ("rate_interval", 0.949, enumerated.rate_errors),
        ("paired_rate_interval", 0.949, enumerated.paired_errors),
        ("quantile_interval", 0.5, simulated.fixed_size_errors),
    ],
)
def test_the_audit_catches_intervals_that_are_too_narrow(monkeypatch, method, confidence, section):
    honest = getattr(stats, method)

    def too_narrow(*arguments, **options):
        return honest(*arguments, **options | {"confidence": confidence})

    monkeypatch.setattr(stats, method, too_narrow)
    assert section(full=False).misses


def missed(full):
    table = Table("Errors", ("Cases", "Error"))
    table.add(20, 0.03, met=False)
    return table


def test_a_miss_fails_the_audit(monkeypatch, capsys):
    monkeypatch.setattr(audit, "SECTIONS", [missed])
    assert audit.main() == 1
    assert "MISSED Errors: 20, 0.03" in capsys.readouterr().out
