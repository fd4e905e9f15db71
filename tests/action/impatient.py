"""The Action, giving up on an upload at once, for tests of faults that never pass."""

import sys

from oloproof.action.main import main
from oloproof.github import artifacts

if __name__ == "__main__":
    artifacts.UPLOAD_RETRIES = 1
    sys.exit(main())
