"""Grade answers with one evaluator, without running a suite."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from oloproof import features
from oloproof.evaluators.base import GradingContext
from oloproof.files import ProjectFiles
from oloproof.model.case import Sample, Verdict
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.run import Observer


def grade_all(settings, pairs):
    """The verdicts on (output, expected) pairs."""
    kind = features.load("evaluator", settings["type"])
    evaluator, files = kind.model_validate({"criterion": "it", **settings}), ProjectFiles(Path())
    evaluator.metric(files)

    async def run():
        verdicts = []
        async with AsyncExitStack() as cleanup:
            grader = await evaluator.open_grader(GradingContext(files, Observer(), cleanup, 1))
            for output, expected in pairs:
                try:
                    verdicts.append(await grader(Sample("question", output, expected, {})))
                except MissingEvidenceError as error:
                    verdicts.append(Verdict("missing", failure=error.failure))
        return verdicts

    return asyncio.run(run())


def grade(settings, output, expected=None):
    return grade_all(settings, [(output, expected)])[0]
