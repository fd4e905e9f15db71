"""A suite whose system makes an image, a sound and a clip, and whose captions a judge grades."""

import json
import re
from html import unescape

from tests.fakes.providers import Compatible, Said
from tests.support.media import image_bytes, video_bytes, wav_bytes
from tests.support.project import NONE_BREAK

CASES = 24
SCRIPTED_SVG = b"""<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"
 onload="console.log('RAN')"><script>console.log('RAN')</script>
<rect width="40" height="30"/></svg>"""
MARKUP = (
    "</dd></title></style></textarea>\"'><script>console.log('RAN')</script>"
    "<img src=x onerror=console.log('RAN')><b id=injected>{{ 7 * 7 }}</b>"
)
PRIVATE = ("private-prompt", "private-reference", "private-caption", "private-rationale")
_SYSTEM = """
from oloproof import current_case, media_file, system

@system(name="studio", version="v1", records=("media/v1",))
def make(case):
    names = case.get("files", ["private-photo.png", "private-voice.wav", "private-clip.webm"])
    roles = ["input", *["output"] * len(names)]
    current_case().media([media_file(n, role=role) for n, role in zip(names, roles)])
    quality = "blurred" if case["n"] % 2 else "sharp"
    return {"caption": case.get("say", f"private-caption {case['n']}, {quality}")}
"""


def _judge(seen):
    passed = "sharp" in json.dumps(seen.case["output"])
    return Said(json.dumps({"rationale": "private-rationale " + MARKUP, "pass": passed}))


def build_studio(project, serve, hostile=False, **keys):
    """Odd cases fail. Runs the suite, and returns the run's id."""
    project.write("studio.py", _SYSTEM)
    project.write("private-photo.png", image_bytes(seed=3))
    project.write("private-voice.wav", wav_bytes((3, 0.5)))
    project.write("private-clip.webm", video_bytes("webm", shots=(0, 1, 2)))
    project.write("drawing.svg", SCRIPTED_SVG)
    cases = [
        {
            "id": f"shot-{n}",
            "input": {"n": n, "prompt": "private-prompt"},
            "expected": {"subject": "private-reference"},
        }
        for n in range(CASES)
    ]
    if hostile:
        asked = {"n": 1, MARKUP: MARKUP, "say": MARKUP, "files": ["drawing.svg"] * 2}
        cases[0] = {"id": MARKUP, "input": asked, "expected": MARKUP, "metadata": {"k": MARKUP}}
        keys["slices"] = ["metadata.k"]
    project.cases(cases)
    judge = {"type": "rubric_judge", "criterion": "faithful", "provider": "openai_compatible"}
    judge |= {"model": "m", "rubric_text": "Pass a sharp picture."}
    judge["base_url"] = serve(Compatible(_judge)).url + "/v1"
    system = {"callable": "studio:make", "records": ["media/v1"]}
    project.config(system=system, evaluators=[judge], **keys)
    project.policy({"id": "floor", "metric": "faithful", "min": 0.01})
    project.policy({**NONE_BREAK, "metric": "faithful"}, name="compare.yaml")
    return run_id(project)


def build_judged(project, serve):
    """Two scoring judges and a pairwise one. Returns the id of a run that has a baseline."""

    def judge(seen):
        return Said(json.dumps({"rationale": "because", "score": 1, "winner": "A"}))

    model = {"provider": "openai_compatible", "model": "m", "rubric_text": "Be clear."}
    model["base_url"] = serve(Compatible(judge)).url + "/v1"
    evaluators = [
        {"type": "rubric_judge", "criterion": "clear", "scale": [1, 5], **model},
        {"type": "rubric_judge", "criterion": "deep", "scale": [0, 100], **model},
        {"type": "pairwise_judge", "criterion": "better", **model},
    ]
    rule = {"id": "no-worse", "metric": "clear", "kind": "non_inferiority", "margin": 1}
    project.suite(serve(lambda _: {"answer": "earlier"}).url, 8, [rule], evaluators=evaluators)
    old = run_id(project, "--out", "base.json")
    return run_id(project, "--url", serve(lambda _: {"answer": "later"}).url, "--baseline", old)


def run_id(project, *options):
    finished = project.cli("run", "--json", *options)
    assert "run_id" in finished.out, finished
    return finished.json["run_id"]


def words(page):
    """What a reader sees of a page or a reply, on one line."""
    markup = re.sub(r"(?s)<style>.*?</style>", "", getattr(page, "text", page))
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def listed(page):
    """The cases in a list, as it names them."""
    return re.findall(r'<h3 title="[^"]*">([^<]+)</h3>', page.text)


def labels_by_person(project, criterion="faithful"):
    """Each person's standing label on each case, read from the file that a team commits."""
    rows = map(json.loads, project.read(f"judges/{criterion}/labels.jsonl").splitlines()[1:])
    latest = {
        (row["case"], row["by"]): row.get("score", row["passed"])
        for row in sorted(rows, key=lambda row: row.get("at", ""))
        if row.get("by")
    }
    return {place: value for place, value in latest.items() if value is not None}


def labels_in(project):
    return {case: (passed, by) for (case, by), passed in labels_by_person(project).items()}


def case_on(page):
    shown = re.search(r'id="case">([^<]+)', page.text)
    return shown and shown[1]


def answer(web, page, label="pass"):
    """Press a button on a page of the review queue, and return the reply."""
    name = "undo" if label == "undo" else "key"
    form = {name: re.search(rf'name="{name}"[^>]* value="([^"]+)"', page.text)[1], "label": label}
    return web.post(page.url, data=form, headers={"Origin": str(web.base_url).rstrip("/")})


def label_next(web, queue, label="pass"):
    """Open the queue and press a button. Returns the case that was on show."""
    page = web.get(queue)
    assert answer(web, page, label).status_code == 303
    return case_on(page)
