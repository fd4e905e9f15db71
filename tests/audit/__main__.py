"""Print every section of the audit, and fail if any target is missed."""

import sys

from tests.audit.sections import SECTIONS


def main():
    misses = []
    for section in SECTIONS:
        table = section(full=True)
        print(table, end="\n\n", flush=True)
        misses += table.misses
    print("\n".join(f"MISSED {miss}" for miss in misses) or "Every target is met.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
