"""Find what would stop a run, without calling the system or a judge."""

from contextlib import AsyncExitStack

from oloproof.engine.loop import run_to_end
from oloproof.engine.running import require_media_source
from oloproof.evaluators.base import Tools
from oloproof.model.observer import Observer
from oloproof.suite.suite import Suite
from oloproof.systems.http_request import RequestBuilder
from oloproof.systems.http_uploads import Uploads
from oloproof.usercode.functions import open_function


def check_suite(suite: Suite, observer: Observer) -> None:
    """Expands variables and imports user code. Raises what a run would raise."""
    require_media_source(suite)
    system = suite.config.system

    async def work() -> None:
        async with AsyncExitStack() as cleanup:
            for evaluator in suite.evaluators:
                await evaluator.start(Tools(suite.files, observer, cleanup, 1))
            if system.http:
                RequestBuilder(system.http).probe()
                if system.http.media:
                    Uploads(system.http.media, suite.files, suite.cases)
            else:
                root = suite.files.root
                opening = open_function(system.callable, root, system.timeout_s, observer.printed)
                await cleanup.enter_async_context(opening)

    run_to_end(work())
