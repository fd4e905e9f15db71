"""Whatever ended a command, as a scrubbed message and an exit code."""

import sqlite3
import traceback

from oloproof.model.errors import ExitCode, OloproofError
from oloproof.privacy.secrets import scrub_message


def describe_error(error: BaseException) -> tuple[str, int]:
    if isinstance(error, OloproofError):
        return scrub_message(str(error)), int(error.exit_code)
    if isinstance(error, KeyboardInterrupt):
        message = "Interrupted before anything was decided."
    elif isinstance(error, sqlite3.Error):
        message = (
            f"The store cannot be used ({error}). Free some disk space, move the .oloproof "
            "folder aside, or set OLOPROOF_STORE to another folder."
        )
    else:
        # The exception's own text is left out: it could quote a case.
        frames = "".join(traceback.format_tb(error.__traceback__)[-8:])
        reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        message = f"Oloproof hit an unexpected {type(error).__name__}{reason}.\n{frames}"
    return scrub_message(message), int(ExitCode.ERROR)
