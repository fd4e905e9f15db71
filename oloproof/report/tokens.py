"""The tokens that judges and transcribers used. A cached verdict used none."""

from collections import Counter
from collections.abc import Iterable

from oloproof.model.evidence import Verdict
from oloproof.model.run import Run

_KINDS = {"input_tokens": "in", "output_tokens": "out", "transcriber_tokens": "to transcribe"}


def tokens_in(verdicts: Iterable[Verdict]) -> dict[str, int]:
    used = Counter[str]()
    for verdict in verdicts:
        used.update({k: n for k, n in verdict.facts.items() if k in _KINDS and isinstance(n, int)})
    return dict(used)


def tokens_used(run: Run) -> dict[str, int]:
    """Grading the baseline again is included."""
    verdicts = [v for r in run.cases for a in r.attempts for v in a.verdicts.values() if v.facts]
    for regraded in run.alignment.regraded.values() if run.alignment else ():
        verdicts += [verdict for replicates in regraded.values() for verdict in replicates]
    return tokens_in(verdicts)


def tokens_text(used: dict[str, int]) -> str:
    parts = [f"{used[kind]:,} {word}" for kind, word in _KINDS.items() if kind in used]
    return f"Judge tokens: {', '.join(parts)}."
