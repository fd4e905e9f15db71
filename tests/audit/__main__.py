"""Print every section of the audit, and fail if any target is missed."""

import sys

from tests.audit.sections import SECTIONS


def main(only=()):
    """Run every section, or those whose module or name is in `only`."""
    misses = []
    for section in SECTIONS:
        if only and not {section.__name__, section.__module__.rpartition(".")[2]} & set(only):
            continue
        table = section(full=True)
        print(table, end="\n\n", flush=True)
        misses += table.misses
    print("\n".join(f"MISSED {miss}" for miss in misses) or "Every target is met.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
