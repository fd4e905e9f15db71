"""What the Action's container and the native action both run."""

import sys

from oloproof.startup import take_over_process

if __name__ == "__main__":
    take_over_process()  # Before the imports that it speeds up.
    from oloproof.action.main import main

    sys.exit(main())
