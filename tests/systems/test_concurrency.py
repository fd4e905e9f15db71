"""`concurrency: {system: auto}`, against simulated services on a clock that skips all waiting."""

import asyncio
import random
import selectors
import threading
import time
from dataclasses import dataclass, field

import httpx
import pytest

from oloproof.engine.loop import work_through
from oloproof.http_client import Client, Reply
from oloproof.model.errors import MissingEvidenceError
from oloproof.systems.concurrency import MOST_IN_FLIGHT, AdaptiveLimit
from tests.support import service
from tests.support.project import answering

TIMEOUT_S = 60


class SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for another"
        self.now += timeout
        return []


@dataclass
class Simulated:
    """Works on `capacity` requests at once. It queues the rest, or answers `refusal`."""

    capacity: int
    refusal: int | None = None
    headers: dict = field(default_factory=dict)
    seconds: float = 1.0
    spread: float = 0.0
    flaky: float = 0.0
    inside = peak = refused = missing = 0

    async def answer(self, *_):
        await asyncio.sleep(0.01)
        if self.chance.random() < self.flaky:
            return Reply(503, httpx.Headers(), b"", 0)
        if self.refusal and self.inside >= self.capacity:
            self.refused += 1
            return Reply(self.refusal, httpx.Headers(self.headers), b"", 0)
        self.inside += 1
        self.peak = max(self.peak, self.inside)
        try:
            async with asyncio.timeout(TIMEOUT_S), self.workers:
                await asyncio.sleep(self.seconds * self.chance.lognormvariate(0, self.spread))
        except TimeoutError:
            raise MissingEvidenceError("TimeoutError") from None
        finally:
            self.inside -= 1
        return Reply(200, httpx.Headers(), b"", 0)

    def time(self, calls, fixed=None, seed=0):
        """The simulated seconds that the calls take, at a fixed limit or under `auto`."""
        self.chance, self.workers = random.Random(seed), asyncio.Semaphore(self.capacity)
        self.peak = self.refused = self.missing = 0
        slots = asyncio.Semaphore(fixed) if fixed else AdaptiveLimit(TIMEOUT_S)
        client = Client("system") if fixed else Client("system", supervisor=slots.supervise)
        client.send_once = self.answer

        async def call(_):
            async with slots:
                try:
                    status = (await client.send(None)).status
                except MissingEvidenceError:
                    status = None
            self.missing += status != 200

        clock = SkippingSelector()
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.now
        loop.run_until_complete(work_through(range(calls), call, MOST_IN_FLIGHT))
        loop.close()
        return clock.now


@pytest.mark.parametrize("spread", [0, 0.6])
@pytest.mark.parametrize("refusal", [None, 429, 503])
@pytest.mark.parametrize(
    ("capacity", "calls"), [(4, 200), (48, 1000), pytest.param(400, 6000, marks=pytest.mark.slow)]
)
def test_it_is_nearly_as_fast_as_the_best_fixed_limit(capacity, calls, refusal, spread):
    simulated = Simulated(capacity, refusal, spread=spread)
    best = simulated.time(calls, fixed=capacity)
    assert simulated.time(calls) <= 1.3 * best
    assert simulated.missing == 0


def test_a_slow_service_that_queues_is_not_driven_into_timeouts():
    simulated = Simulated(4, seconds=12)
    simulated.time(200)
    assert simulated.missing == 0


def test_errors_that_come_by_chance_do_not_bring_it_below_the_default():
    simulated = Simulated(400, flaky=0.05, spread=0.6)
    assert simulated.time(1000) < simulated.time(1000, fixed=8) / 2


def counting(capacity, refuse):
    inside, lock = [], threading.Lock()

    def answer(request):
        with lock:
            if refuse and len(inside) >= capacity:
                return service.Reply(status=429)
            inside.append(1)
            answer.peak = max(answer.peak, len(inside))
        time.sleep(0.05)
        inside.pop()
        return answering()(request)

    answer.peak = 0
    return answer


def test_a_service_that_refuses_loses_no_case_even_with_no_retries(project, serve):
    url = serve(counting(3, refuse=True)).url
    project.suite(url, 40, concurrency={"system": "auto"}, http={"retries": 0})
    run = project.cli("run", "--json")
    assert (run.code, run.json["calls"]["retried"] >= 1) == (0, True)


def test_one_case_that_is_always_refused_is_the_only_one_missing(project, serve):
    working, refusal = counting(400, refuse=False), service.Reply.of({}, 429, retry_after_ms=1)
    url = serve(lambda request: working(request) if request.json["n"] else refusal).url
    project.suite(url, 800, concurrency={"system": "auto"})
    assert list(project.cli("run", "--json").json["missing"].values()) == [["c0"]]


def test_with_a_latency_metric_no_call_runs_beside_another(project, serve):
    answer = counting(1, refuse=False)
    latency = {"id": "p95", "type": "quantile", "source": "latency_ms", "quantile": 0.95}
    project.suite(serve(answer).url, concurrency={"system": "auto"}, metrics=[latency])
    run = project.cli("run")
    assert (run.code, answer.peak, "one call at a time" in run.err) == (0, 1, True)
