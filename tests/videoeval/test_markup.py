"""The service's text stays text: on GitHub, in a terminal and in a job log."""

import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oloproof import videoeval
from oloproof.videoeval.report import detail_markdown
from tests.videoeval.samples import FINISHED, video

MARKUP = [
    "<img src=x onerror=alert(1)>",
    "[link](https://example.invalid) ![image](x) www.example.invalid",
    "@someone fixes #1 :tada: $x$",
    "`` a ` b ``` **bold** | cell ~~gone~~",
    "# heading\n\n> quote\n---\n</details><!--",
    "\n::error::boom ##[error]boom \x1b[31m\x9b\u202e",
]
OUR_TAGS = {"h3", "h4", "p", "ul", "li", "strong", "code"}


class Rendered(HTMLParser):
    """As GitHub renders it, but with raw HTML let through, so that any would show."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.code, self.prose, self._open = [], [], "", None
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self._open = tag

    def handle_endtag(self, _):
        self._open = None

    def handle_comment(self, _):
        self.tags.append("comment")

    def handle_data(self, data):
        if self._open == "code":
            self.code.append(data)
        else:
            self.prose += data

    @property
    def is_inert(self):
        """GitHub makes mentions, references, emoji and formulas of any text outside code."""
        return set(self.tags) <= OUR_TAGS and not re.search(r"[@#$<>`*\[\]|]|:\w+:", self.prose)


def marked_up_task(volcengine):
    everything = " ".join(MARKUP)
    entries = [video(text, {text: text, "list": [{"name": text, "x": 1}]}) for text in MARKUP]
    texts = dict.fromkeys(("name", "status", "prompt", "updated_at"), " ".join(MARKUP[1:5]))
    volcengine.add_task(**texts | {"name": everything}, result=MARKUP, detail=entries)


def test_the_report_has_headings_and_nested_lists(cli, project, volcengine):
    volcengine.add_task(**FINISHED)
    done = cli("detail", "--task-id", "7001", "--markdown", "out/report.md")
    assert "Video 2 of 2: city.mp4" in done.out
    markdown = project.read("out/report.md")
    assert re.findall("^#+ (.*)", markdown, re.MULTILINE) == [
        "Video evaluation `7001`: `Summer launch`",
        "Conclusion",
        "Video 1 of 2: `beach.mp4`",
        "Video 2 of 2: `city.mp4`",
        "Recommendations",
    ]
    html = cmarkgfm.github_flavored_markdown_to_html(markdown).replace("\n", "")
    assert "Evaluation:</strong><ul><li><strong>Opening appeal:</strong> <code>4.5</code>" in html


def test_markup_from_the_service_renders_as_the_text_it_is(cli, project, volcengine):
    marked_up_task(volcengine)
    assert cli("detail", "--task-id", "7001", "--markdown", "report.md").code == 0
    page = Rendered(project.read("report.md"))
    assert page.is_inert
    assert set(MARKUP[:4]) <= set(page.code)
    assert page.tags.count("h4") == 1 + len(MARKUP)
    assert not Rendered("\n".join(MARKUP)).is_inert


def test_a_terminal_or_job_log_is_given_nothing_to_act_on(cli, volcengine):
    marked_up_task(volcengine)
    volcengine.add_task(name=MARKUP[-1])
    detail = ("detail", "--task-id", "7001")
    runs = [cli(*detail), cli("list"), cli(*detail, "--json")]
    assert runs[-1].json["data"]["summary"]["result"] == MARKUP
    volcengine.instead["list"] = lambda _: {"code": 1, "message": MARKUP[-1]}
    for done in [*runs, cli("list", "--json")]:
        assert "boom" in done.text
        assert not re.search(r"^\s*::|##\[|[\x1b\x9b\u202e]", done.text, re.MULTILINE)


def test_a_failure_replaces_an_earlier_report_and_stays_text(cli, project, volcengine):
    project.write("report.md", "All videos did well.")
    volcengine.instead["detail"] = lambda _: {"code": 1, "message": " ".join(MARKUP)}
    assert cli("detail", "--task-id", "7001", "--markdown", "report.md").code == 5
    page = Rendered(project.read("report.md"))
    assert page.tags == ["h3", "pre", "code"]
    assert page.prose.strip() == "The video evaluation could not be read"


def test_a_huge_result_fits_a_comment_and_keeps_every_video(cli, project, volcengine):
    result = {f"观点{n}": "很" * 700 for n in range(100)}
    videos = [video(f"v{n}", result) for n in range(10)]
    volcengine.add_task(status="FINISHED", result="The first is best.", detail=videos)
    cli("detail", "--task-id", "7001", "--markdown", "report.md", "--full")
    markdown = project.read("report.md")
    assert len(markdown.encode()) < 65_536
    assert all(part in markdown for part in ("The first is best.", "Video 10 of 10", "shortened"))


TEXTS = st.lists(st.sampled_from([*MARKUP, "value", "name", "field_desc", *"`\\ \n\r_a"])).map(
    "".join
) | st.text(max_size=8)
SHAPES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**60) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(SHAPES, SHAPES, SHAPES)
def test_any_shape_of_result_renders_inert(volcengine, heading, result, value):
    fields = dict.fromkeys(("name", "prompt", "updated_at"), heading)
    task = volcengine.add_task(**fields, status=0, result=result, detail=[video(heading, value)])
    assert Rendered(detail_markdown(videoeval.detail(task["id"]), full=False)).is_inert
