"""A suite whose answers say whether they are right, a judge that reads them, and a labeller."""

import csv
import io
import json

from tests.fakes.providers import KEY, Compatible

ENV = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
RUBRIC = "Pass only if the answer is right."
FLOOR = {"id": "floor", "metric": "good", "min": 0.2}

RECORDER = """
from oloproof import current_case, media_file

def answer(case):
    items = [media_file(name, role=role) for role in ("input", "output") for name in case[role]]
    if items:
        current_case().media(items)
    return {"caption": "a scene"}
"""


def is_right(output):
    return output["answer"].startswith("right")


def number_of(seen):
    return seen.case["input"]["n"]


def fair(seen):
    return is_right(seen.case["output"])


class Bench:
    """The system gets the cases in `wrong` wrong, and rewords those in `reworded`."""

    def __init__(self, project, serve):
        self.project, self.serve = project, serve
        self.wrong, self.reworded = set(), set()
        self.service = serve(self._answer)
        self.system = {"http": {"url": self.service.url, "version": "v1"}}

    def _answer(self, request):
        n = request.json["n"]
        return {"answer": ("wrong" if n in self.wrong else "right") + "!" * (n in self.reworded)}

    def start(self, count=2, wrong=(), fake=None, rules=(FLOOR,), **settings):
        self.wrong, self.fake = set(wrong), fake or Compatible(fair)
        self.server = self.serve(self.fake)
        self.project.cases([{"id": f"c{n}", "input": {"n": n}} for n in range(count)])
        if rules:
            self.project.policy(*rules)
        self.configure(**settings)
        return self.fake

    def with_files(self, *cases, fake=None, **settings):
        """Each case maps file names to bytes. A name that starts with `in` is an input."""
        self.project.write("recorder.py", RECORDER)
        self.system = {"callable": "recorder:answer", "records": ["media/v1"], "version": "v1"}
        self.start(fake=fake or Compatible(), rules=(), **{"media": "all", **settings})
        rows = []
        for n, files in enumerate(cases):
            roles = {"input": [], "output": []}
            for name, content in files.items():
                self.project.write(name, content)
                roles["input" if name.startswith("in") else "output"].append(name)
            rows.append({"id": f"c{n}", "input": roles})
        self.project.cases(rows)
        return self.fake

    def configure(self, suite=None, **settings):
        judge = {
            "type": "rubric_judge",
            "criterion": "good",
            "provider": self.fake.provider,
            "base_url": f"{self.server.url}/v1",
            "model": "judge-1",
            "rubric_text": RUBRIC,
            **settings,
        }
        judge = {key: value for key, value in judge.items() if value is not None}
        self.project.config(**{"system": self.system, "evaluators": [judge], **(suite or {})})

    def cli(self, *arguments, env=ENV):
        return self.project.cli(*arguments, env=env)

    def verdicts(self, *options):
        """Run the suite, and give each case's verdict as the run file holds it."""
        self.ran = self.cli("run", "--out", "run.json", *options)
        assert self.ran.code in (0, 1, 3), self.ran
        cases = json.loads(self.project.read("run.json"))["run"]["cases"]
        return [next(iter(case["attempts"][0]["verdicts"].values())) for case in cases]

    def export(self, size, run="latest", *more):
        (self.project.root / "sheet.csv").unlink(missing_ok=True)
        options = "--criterion", "good", "--sample", size, "--out", "sheet.csv", *more
        exported = self.cli("labels", "export", run, *options)
        assert exported.code == 0, exported
        return read_sheet(self.project.root / "sheet.csv")

    def take_back(self, rows, by="test"):
        self.project.write("sheet.csv", sheet_text(rows).encode())
        return self.cli("labels", "import", "sheet.csv", "--by", by)

    def label(self, size, run="latest"):
        assert self.take_back(truthfully(self.export(size, run))).code == 0

    def validate(self, *options):
        return self.cli("evaluators", "validate", "good", *options)

    def validated(self, count=20, wrong=range(8), **settings):
        fake = self.start(count, wrong, **settings)
        self.cli("run")
        self.label(count)
        assert (finished := self.validate()).code == 0, finished
        return fake


def read_sheet(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


def truthfully(rows):
    return [row | {"passed": str(is_right(json.loads(row["output"])))} for row in rows]


def sheet_text(rows, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def decisions(finished):
    return {decision["id"]: decision for decision in finished.json["decisions"]}


def reasons(finished):
    return {decision["id"]: decision["reason"] for decision in finished.json["decisions"]}
