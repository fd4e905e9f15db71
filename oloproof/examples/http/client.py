"""The same service called from Python: `callable: client:extract`."""

import os

import httpx

ENDPOINT = os.environ.get("INTAKE_URL", "http://127.0.0.1:8765/extract")
session = httpx.Client(timeout=30)


def extract(case):
    token = os.environ["INTAKE_TOKEN"]
    reply = session.post(ENDPOINT, json=case, headers={"Authorization": f"Bearer {token}"})
    return reply.raise_for_status().json()["result"]
