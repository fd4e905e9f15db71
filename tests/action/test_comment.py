"""One comment, whatever happens, holding nothing but text and nothing that may not leave."""

import pytest

from tests.fakes.github.server import TOKEN
from tests.fakes.github.state import BOT
from tests.support.action import unpack
from tests.support.markup import HOSTILE, log_commands, outside_code, render, visible_text
from tests.support.project import ANSWER_IS_RIGHT, NONE_BREAK, answering, numbered_cases
from tests.support.service import Reply


def test_ours_is_found_among_hundreds_and_copies_of_its_marker(repo, baseline, broken):
    repo.pull_request(candidate_url=broken.url)
    ours = repo.state.comments.pop()
    for login in ("visitor", "echo[bot]"):
        repo.state.add_comment(1, ours["body"], login)
    for number in range(250):
        repo.state.add_comment(1, f"Remark {number}", "visitor")
    repo.pull_request(candidate_url=broken.url)
    repo.pull_request()
    assert "OK to merge" in repo.comment
    assert [comment["body"] for comment in repo.state.comments[:2]] == [ours["body"]] * 2


@pytest.mark.parametrize("login", ["maintainer", "our-app[bot]"])
def test_another_kind_of_token_also_keeps_one_comment(repo, baseline, broken, login):
    repo.github.login = login
    repo.pull_request(candidate_url=broken.url)
    repo.pull_request()
    (body,) = repo.comments(login=login)
    assert "OK to merge" in body


def test_two_jobs_that_post_at_once_leave_one_comment(repo, baseline):
    def other_job_posts_first(request, proceed):
        if request.method == "POST" and request.path.endswith("/comments"):
            repo.state.add_comment(1, request.json["body"].replace("OK", "Other"), BOT)
        return proceed()

    repo.github.fault = other_job_posts_first
    repo.pull_request()
    assert "OK to merge" in repo.comment


@pytest.mark.parametrize("newer_is", ["a new commit", "the same commit"])
def test_an_older_run_does_not_overwrite_a_newer_one(repo, baseline, broken, newer_is):
    older = repo.propose()
    newer = repo.propose() if newer_is == "a new commit" else repo.pull_event()
    assert repo.run(newer, candidate_url=broken.url).code == 1
    assert repo.run(older).code == 0
    assert "Merge blocked" in repo.comment
    assert [s["state"] for s in repo.state.statuses if s["sha"] == newer.run["head_sha"]][
        -1
    ] == "failure"


def test_thousands_of_multibyte_regressions_fit(repo, project, serve):
    service = serve(lambda request: {"answer": "正解" * 200})
    evaluators = [ANSWER_IS_RIGHT | {"criterion": name} for name in ("correct", "乙", "丙")]
    project.suite(service.url, rules=[NONE_BREAK], evaluators=evaluators)
    row = {"input": "🙂" * 300, "expected": {"answer": "正解" * 200}}
    project.cases([{"id": f"事例{n}", **row} for n in range(2000)])
    repo.push()
    service.answer = lambda request: {"answer": "誤答" * 200}
    assert repo.pull_request().code == 1
    assert 20_000 < len(repo.comment.encode()) <= 65_535
    assert "Merge blocked: `correct` regressed" in repo.comment
    assert "2,000 cases broke" in repo.comment
    assert repo.comment.count("<details") == repo.comment.count("</details>")
    assert len(repo.state.checks) == 1


def test_text_stays_text_in_the_comment_and_the_log(repo, project, good):
    name = "::error::@octocat `|` <b> 🙂"
    cases = numbered_cases(4, metadata={"kind": HOSTILE})
    project.suite(
        good.url,
        rules=[NONE_BREAK | {"id": HOSTILE[:150], "metric": name}],
        evaluators=[ANSWER_IS_RIGHT | {"criterion": name}],
        slices=["metadata.kind"],
        http={"retries": 0},
    )
    project.cases([case | {"id": f"::warning::{case['id']}{HOSTILE}"} for case in cases])
    pushed = repo.push()
    failing = Reply(HOSTILE.encode(), 500)
    good.answer = lambda request: {"answer": HOSTILE} if request.json["n"] else failing
    step = repo.pull_request(candidate_version=HOSTILE.replace("\n", " "))
    assert step.code == 1
    for markdown in (repo.comment.partition("\n")[2], pushed.summary):
        acted_on = outside_code(markdown)
        assert not [x for x in ("@octocat", "#1", "<img", "<b>", "e.test", "<!--") if x in acted_on]
    assert r"@octocat #1 a|b \| `x` ``y`` <img src=x" in visible_text(repo.comment)
    for table in render(repo.comment).split("<table>")[1:]:
        assert "<td></td>\n</tr>" not in table
    (ours,) = log_commands(pushed.text + step.text)
    assert ours.startswith("::error title=Oloproof::Merge blocked")
    assert "\x1b" not in step.text + repo.comment


def everything_that_left(repo, *steps):
    texts = [text for step in steps for text in (step.text, step.summary)]
    texts += [repr((repo.state.comments, repo.state.checks, repo.state.statuses))]
    files = [content for artifact in repo.artifacts() for content in unpack(artifact).values()]
    files += [p.read_bytes() for s in steps for p in (s.workspace / "oloproof-results").glob("*/*")]
    return "".join(texts) + b"".join(files).decode()


CHATTY = """
    import os
    def answer(case):
        print("PRINTED", case)
        if case["n"] == 9:
            raise ValueError("DETAIL " + os.environ["SERVICE_TOKEN"])
        return {"answer": "OUTPUT" if os.environ.get("BROKEN") else case["n"]}
"""


@pytest.mark.parametrize(
    ("private", "on_main", "on_pull", "expected"),
    [
        (True, None, None, {"INPUT", "OUTPUT", "DETAIL", "PRINTED"}),
        (False, None, None, set()),
        (False, ["raw_outputs"], ["raw_outputs"], {"OUTPUT"}),
        (True, ["error_detail"], None, {"DETAIL"}),
        (False, None, ["raw_inputs", "raw_outputs"], set()),
        (True, [], [], set()),
    ],
)
def test_egress_governs_all_that_leaves(repo, project, private, on_main, on_pull, expected):
    repo.state.private = private
    project.write("app.py", CHATTY)
    rule = NONE_BREAK | {"max_missing_fraction": 0.1}
    project.suite(rules=[rule], system={"callable": "app:answer"}, egress=on_main)
    project.cases([c | {"input": c["input"] | {"text": "INPUT"}} for c in numbered_cases(10)])
    env = {"SERVICE_TOKEN": "hunter2hunter2"}
    pushed = repo.push(env=env)
    project.config(system={"callable": "app:answer"}, egress=on_pull)
    step = repo.pull_request(env=env | {"BROKEN": "1"})
    assert step.code == 1
    left = everything_that_left(repo, pushed, step)
    assert {word for word in ("INPUT", "OUTPUT", "DETAIL", "PRINTED") if word in left} == expected
    assert not [secret for secret in ("hunter2", TOKEN, "s1gned") if secret in left]


def test_a_token_in_the_candidates_url_goes_nowhere(repo, baseline, serve):
    def echo(request):
        return Reply(request.target.encode(), 400) if request.json["n"] else answering()(request)

    service = serve(echo)
    step = repo.pull_request(candidate_url=f"{service.url}/?x-protection-bypass=opensesame42")
    assert (step.code, service.calls[0].query) == (3, {"x-protection-bypass": "opensesame42"})
    assert "opensesame42" not in everything_that_left(repo, step)


def test_a_public_repository_shows_neither_slice_values_nor_an_import_errors_text(
    repo, project, good
):
    repo.state.private = False
    project.suite(good.url, rules=[NONE_BREAK], slices=["metadata.customer"])
    project.cases(numbered_cases(10, metadata={"customer": "PRIVATE"}))
    steps = [repo.push(), repo.pull_request()]
    assert "customer=withheld-" in repo.comment
    project.write("app.py", "raise ValueError('bad row: PRIVATE')")
    project.config(system={"callable": "app:answer"})
    steps.append(repo.pull_request())
    assert "ValueError at app.py:1" in repo.comment
    assert "PRIVATE" not in everything_that_left(repo, *steps)


@pytest.mark.parametrize(
    ("private", "egress", "shown"), [(True, None, True), (False, None, False), (True, [], False)]
)
def test_a_mistyped_scope_lists_the_real_values_only_where_they_may_leave(
    repo, project, good, private, egress, shown
):
    repo.state.private = private
    repo.commit()
    project.suite(good.url, rules=[NONE_BREAK | {"scope": "slice/customer=typo"}], egress=egress)
    project.cases(numbered_cases(10, metadata={"customer": "PRIVATE"}))
    step = repo.pull_request()
    assert (step.code, "release.yaml" in repo.comment) == (2, True)
    assert ("PRIVATE" in everything_that_left(repo, step)) == shown


def test_cases_that_were_run_at_baseline_url_are_withheld_like_the_rest(repo, project, good, serve):
    repo.state.private = False
    project.suite(good.url, rules=[NONE_BREAK], slices=["metadata.customer"])
    project.cases(numbered_cases(10, metadata={"customer": "PRIVATE"}))
    repo.push()
    project.cases(numbered_cases(12, metadata={"customer": "PRIVATE"}))
    live = serve(lambda request: {"answer": request.json["n"], "note": "PRIVATE"})
    step = repo.pull_request(baseline_url=live.url)
    assert (step.code, step.result["differences"]["correct"]["paired"]) == (0, 12)
    assert "PRIVATE" not in everything_that_left(repo, step)
