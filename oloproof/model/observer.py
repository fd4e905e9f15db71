class Observer:
    """Hears how a run is going. Each front overrides what it shows; this one is silent."""

    def started(self, total: int) -> None:
        """`total` cases are about to run."""

    def advanced(self) -> None:
        """A case has finished."""

    def finished(self) -> None:
        """No more cases will."""

    def notice(self, message: str) -> None:
        """Something the user should know now. It holds no case content."""

    def printed(self, line: str) -> None:
        """User code printed this. It may hold anything."""
