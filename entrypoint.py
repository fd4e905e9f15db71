"""What the Action's container and the native action both run."""

import sys

from oloproof.action.main import main

if __name__ == "__main__":
    sys.exit(main())
