from oloproof.console import TerminalObserver, has_colour, show, tell

__all__ = ["TerminalObserver", "has_colour", "show", "tell"]
