"""A stand-in for an agent. It answers with a message in the format of OpenAI's chat API."""

import json
import re


def plan(request, hours_after_noon):
    if booking := re.search(r"B-\d+", request):
        tool = "cancel_booking" if "cancel" in request.lower() else "find_booking"
        return [(tool, {"booking": booking[0]})]
    if table := re.search(r"for (\d+) on (\w+) at (\d+) ([ap])\.m\.", request):
        hour = int(table[3]) + (hours_after_noon if table[4] == "p" else 0)
        slot = {"day": table[2], "time": f"{hour:02}:00", "guests": int(table[1])}
        return [("check_tables", slot), ("book_table", slot)]
    return []


def message(calls):
    if not calls:
        return {"role": "assistant", "content": "I can book, find or cancel a table."}
    tool_calls = [
        {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def good(request):
    return message(plan(request, hours_after_noon=12))


def regressed(request):
    """The prompt no longer says that the tools take a 24-hour clock."""
    return message(plan(request, hours_after_noon=0))
