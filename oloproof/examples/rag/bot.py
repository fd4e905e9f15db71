"""A stand-in for a RAG bot. It ranks passages by shared words, and answers with the best one."""

import json
import re
from pathlib import Path

PASSAGES = json.loads((Path(__file__).parent / "passages.json").read_text("utf-8"))


def words(text):
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}


def reply(question, index):
    ranked = sorted(index, key=lambda name: -len(words(question) & words(index[name])))
    sources = [{"id": name, "text": index[name]} for name in ranked[:3]]
    return {"answer": sources[0]["text"], "sources": sources}


def good(case):
    return reply(case["question"], PASSAGES)


def regressed(case):
    """The job that builds the index now skips the pages on returns."""
    index = {name: text for name, text in PASSAGES.items() if not name.startswith("returns")}
    return reply(case["question"], index)
