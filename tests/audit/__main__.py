"""Print every section of the audit, and fail if any target is missed."""

import sys
from concurrent.futures import ProcessPoolExecutor

from tests.audit.sections import SECTIONS


def main(only=()):
    """Run every section side by side, or those whose module or name is in `only`."""
    chosen = [
        section
        for section in SECTIONS
        if not only or {section.__name__, section.__module__.rpartition(".")[2]} & set(only)
    ]
    misses = []
    with ProcessPoolExecutor() as pool:
        for pending in [pool.submit(section, full=True) for section in chosen]:
            print(table := pending.result(), end="\n\n", flush=True)
            misses += table.misses
    print("\n".join(f"MISSED {miss}" for miss in misses) or "Every target is met.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
