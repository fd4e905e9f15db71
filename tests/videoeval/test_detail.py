"""`detail` as a person reads it, and as JSON."""

import json

import pytest

from tests.videoeval.samples import BEACH, CITY, FINISHED, video

REPORT = """\
Video evaluation 7001: Summer launch

- Status: FINISHED
- Updated: 2026-03-02 09:40:00
- Prompt: Which opening holds attention?

Conclusion
  - Summary: The beach cut holds attention better.

Video 1 of 2: beach.mp4
  - Evaluation:
    - Opening appeal: 4.5
    - Brand recall: 3
    - Has subtitles: no
  - Audience feedback:
    - No. 1:
      - Name: Student, 21
      - Comment: I would watch it to the end.
    - No. 2:
      - Name: Parent, 38
      - Comment: The price shows too late.
  - Breakdown:
    - 18-24: 0.6
    - 25-34: 0.4

Video 2 of 2: city.mp4
  - Evaluation:
    - Overall score: 2.5
  - Tags: night, fast cuts

Recommendations
  - Show the price in the first five seconds.
"""


@pytest.fixture
def read(cli, volcengine):
    def run(*options, **task):
        done = cli("detail", "--task-id", volcengine.add_task(**task)["id"], *options)
        assert done.code == 0, done
        return done

    return run


def test_a_finished_task_gives_its_conclusion_then_each_video(read):
    assert read(**FINISHED).out == REPORT


def test_results_that_arrive_as_json_strings_read_the_same(read):
    entries = [BEACH | {"value": json.dumps(BEACH["value"])}, CITY]
    packed = {"detail": json.dumps(entries), "result": json.dumps(FINISHED["result"])}
    assert read(**FINISHED | packed).out == REPORT


def test_json_holds_the_filtered_entries_unchanged_and_the_summary(read):
    falsy_tabs = [video(0, "first"), video("", "unnamed")]
    task = FINISHED | {"detail": json.dumps(FINISHED["detail"] + falsy_tabs)}
    assert read("--json", **task).json["data"] == {
        "task_id": "7001",
        "task_status": "FINISHED",
        "detail": [BEACH, CITY, *falsy_tabs],
        "filtered_detail_count": 4,
        "summary": {
            "task_id": 7001,
            "status": "FINISHED",
            "name": "Summer launch",
            "prompt": "Which opening holds attention?",
            "result": FINISHED["result"],
            "updated_at": "2026-03-02 09:40:00",
        },
    }


@pytest.mark.parametrize("detail", [None, "", [BEACH]])
def test_a_pending_task_shows_its_status_and_no_report(read, detail):
    assert read(status="TASK_RUNNING", detail=detail).out == (
        "Video evaluation 7001: Task 7001\n\n"
        "- Status: TASK_RUNNING\n- Updated: 2026-03-02 09:40:00\n\n"
        "The task has not finished, so there is no report yet. Check again later.\n"
    )


def test_a_failed_task_says_so(read):
    text = read(status="FAILED", result="The video could not be decoded.").out
    assert "The task did not succeed." in text
    assert "The video could not be decoded." in text
    assert "Conclusion" not in text


def test_an_unknown_status_is_not_taken_for_finished(read):
    assert "no results so far. Check again later." in read(status=1).out
    text = read(status="UNFINISHED", detail=[CITY]).out
    assert "may be incomplete" in text
    assert "Overall score: 2.5" in text


def test_what_the_service_left_out_is_not_invented(read):
    text = read(status="FINISHED", detail=[video("a.mp4", {"scores": []})]).out
    assert "The service gave no overall conclusion." in text
    assert "Video 1 of 1: a.mp4 has an empty result." in text
    assert "Recommendations" not in text


def test_fields_never_seen_before_are_read_as_words(read):
    entries = [
        {
            "key": "video_structured_result",
            "sub_tab": {"title": "Cut B"},
            "attention_curve": [{"second": 0, "share": 1}, {"second": 5, "share": 0}],
            "风险": {"level": "低", "notes": "First line\nSecond line", "appeal": None},
            "matrix": [[1, 2], [3, 4]],
        },
        video({"title": "Cut B"}, [{"key": "video_eval", "data": '{"CTR": 0.031}'}]),
        video({"title": "Cut B"}, {"field_desc": "Scores run from 1 to 5"}),
    ]
    assert read(status="FINISHED", detail=entries).out.endswith(
        """\
Video 1 of 1: Cut B
  - Attention curve:
    - No. 1:
      - Second: 0
      - Share: 1
    - No. 2:
      - Second: 5
      - Share: 0
  - 风险:
    - Level: 低
    - Notes:
      - First line
      - Second line
  - Matrix:
    - 1, 2
    - 3, 4
  - No. 1:
    - Key: Evaluation
    - Data:
      - CTR: 0.031
  - About: Scores run from 1 to 5
"""
    )


def test_a_long_result_is_shortened_unless_all_is_asked_for(read):
    comments = [f"Viewer {n} thought that it was too slow." for n in range(200)]
    task = {"status": "FINISHED", "detail": [video("a", {"comments": comments, "score": 4})]}
    short, full = read(**task).out, read("--full", **task).out
    assert "… and 192 more" in short
    assert "Score: 4" in short
    assert "--full" in short
    assert all(comment in full for comment in comments)
    assert "--full" not in full


def test_extreme_nesting_does_not_hide_the_rest(read):
    deep = "bottom"
    for _ in range(4):
        deep = json.dumps(json.loads('{"a":' * 90 + json.dumps(deep) + "}" * 90))
    text = read(status="FINISHED", detail=[video("a", {"deep": deep, "score": 4})]).out
    assert "nested too deeply" in text
    assert "Score: 4" in text
