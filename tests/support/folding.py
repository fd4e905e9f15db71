"""Read the terminal's prose without regard to where it was folded."""

import re


def unfolded(text):
    return re.sub(r"\n  +", " ", text)
