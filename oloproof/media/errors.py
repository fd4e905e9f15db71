from oloproof.model.errors import OloproofError


class MediaChangedError(OloproofError):
    """A file no longer holds the bytes that were recorded, so no verdict on it can be trusted."""


class CorruptMediaError(Exception):
    """The file cannot be decoded, which is the system's failure.

    The message completes "The file ..." and names no location.
    """
