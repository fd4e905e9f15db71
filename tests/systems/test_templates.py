"""A template is sent as its writer meant, or refused before any call."""

import pytest

from oloproof.model.case import Case
from oloproof.systems.template import unfillable

CASE = Case("c", {"q": 'Say "hi"', "n": 2, "first name": "Ann"})


def sent_body(project, serve, body, env=None, **http):
    service = serve(lambda request: {"answer": 1})
    project.suite(service.url, http={"body": body, **http})
    project.cases([{"input": CASE.input, "expected": {"answer": 1}}])
    assert project.cli("run", env=env).code == 0
    return service.calls[0]


@pytest.mark.parametrize(
    "text",
    [
        "{{ input.q | trim }}",
        '{{input.q|default("")}}',
        "{{ input.q.strip() }}",
        "{{ input['q'] }}",
        "{{{input.q}}}",
        "{% if input.q %}x{% endif %}",
        "{{#each input.q}}",
        "${MODEL:-small}",
    ],
)
def test_another_tools_syntax_is_refused_with_the_way_to_send_it_literally(text):
    assert "write {{ 'TEXT' }}" in unfillable({"messages": [f"Q: {text}"]}, [CASE])


@pytest.mark.parametrize("text", ["{{ input.q + input.n }}", "${{ secrets.KEY }}", "{{ q }}"])
def test_a_placeholder_that_names_nothing_is_refused(text):
    assert "has no" in unfillable(text, [CASE])


@pytest.mark.parametrize("body", [{"q": "{{ input.q | trim }}"}, '{"q": "{{input.q}}",}'])
def test_check_refuses_a_filter_and_broken_json_text(project, closed_url, body):
    project.suite(closed_url, http={"body": body})
    finished = project.cli("check")
    assert (finished.code, "system.http.body" in finished.err) == (2, True)


def test_json_text_is_sent_as_an_object(project, serve):
    body = '{"q": "Q: {{input.q}}",\n "n": {{ input.n }}, "deep": {"who":{{input.first name}}}}'
    expected = {"q": 'Q: Say "hi"', "n": 2, "deep": {"who": "Ann"}}
    assert sent_body(project, serve, body).json == expected


def test_json_text_stays_text_under_a_text_content_type(project, serve):
    headers = {"Content-Type": "text/plain"}
    assert sent_body(project, serve, '{"n": {{input.n}},}', headers=headers).body == b'{"n": 2,}'


def test_variables_are_expanded_in_the_body_and_literals_are_not(project, serve):
    body = {
        "model": "${MODEL}",
        "notes": ["${NOTE}", "{{ '${MODEL}' }}", "{{ '{{ x | y }}' }}", '{{"a": ${{input.n}}}}'],
    }
    call = sent_body(project, serve, body, {"MODEL": "small-2026-01", "NOTE": "{{input.n}}"})
    notes = ["{{input.n}}", "${MODEL}", "{{ x | y }}", '{{"a": $2}}']
    assert call.json == {"model": "small-2026-01", "notes": notes}
    assert "execution 0 hit" in project.cli("run", "--reuse", env={"MODEL": "b", "NOTE": "n"}).out
    unset = project.cli("check", env={"NOTE": "n"})
    assert (unset.code, "MODEL is not set" in unset.err) == (2, True)
