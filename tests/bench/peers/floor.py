"""Post every case and grade nothing."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp


async def main(url, in_flight, cases):
    async def work():
        for case in cases:
            async with session.post(url, json=case["input"]) as reply:
                await reply.json()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work() for _ in range(in_flight)))


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
asyncio.run(main(sys.argv[1], int(sys.argv[2]), rows))
