"""Every provider that a judge can use."""

from oloproof.providers.anthropic import ANTHROPIC
from oloproof.providers.openai import OPENAI, OPENAI_COMPATIBLE

PROVIDERS = {"openai": OPENAI, "openai_compatible": OPENAI_COMPATIBLE, "anthropic": ANTHROPIC}
