"""Run the real evaluation tools against a loopback model that doubles numbers.

`python -m tests.importers.tools` writes the files in `samples/` again.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.processes import ROOT, clean_environment
from tests.support.project import Project
from tests.support.service import Reply, Service

TOOLS = Path(os.environ.get("OLOPROOF_TEST_TOOLS", ROOT / ".cache/tools"))
SAMPLES = Path(__file__).parent / "samples"
_PACKAGES = {
    "inspect": ["inspect-ai", "openai"],
    "lmeval": ["lm-eval[api]"],
    "deepeval": ["deepeval", "pytest-repeat", "pytest-rerunfailures"],
    "promptfoo": ["promptfoo"],
    "jest": ["jest", "jest-junit"],
}
_OFFLINE = (
    *(f"PROMPTFOO_DISABLE_{name}" for name in ("TELEMETRY", "UPDATE", "REMOTE_GENERATION")),
    *("PROMPTFOO_DISABLE_SHARING", "DEEPEVAL_TELEMETRY_OPT_OUT", "HF_HUB_OFFLINE"),
    *("HF_DATASETS_OFFLINE", "DO_NOT_TRACK"),
)


def model(wrong=(), broken=()):
    """An OpenAI-compatible server. It also grades, and passes whatever it is shown."""

    def answer(request):
        asked = json.dumps(request.json["messages"])
        if request.json["model"] == "grader" or "GRADE" in asked:
            in_words = "GRADE" in asked
            text = "GRADE: C" if in_words else '{"pass": true, "score": 1, "reason": "Polite."}'
        elif (number := int(re.findall(r"Double (\d+)", asked)[-1])) in broken:
            return Reply.of({"error": {"message": "out of order", "type": "server"}}, 400)
        else:
            text = "No idea" if number in wrong else str(2 * number)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        return {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": request.json["model"],
            "choices": [choice | {"finish_reason": "stop"}],
            "usage": {"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 6},
        }

    return answer


def _installed(name):
    """The folder of a tool's programs, after installing it if need be."""
    home = TOOLS / name
    if name in ("promptfoo", "jest"):
        if shutil.which("micromamba") and not (TOOLS / "node").exists():
            create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", TOOLS / "node", "nodejs=22"], check=True)
        if not (home / "node_modules").exists():
            npm = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", home]
            subprocess.run([*npm, *_PACKAGES[name]], env=os.environ | _path(), check=True)
        return home / "node_modules/.bin"
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *_PACKAGES[name]], check=True)
    return home / "bin"


def _path():
    return {"PATH": f"{TOOLS / 'node/bin'}{os.pathsep}{os.environ['PATH']}"}


def _run(tool, command, project, url):
    # promptfoo reports even that its telemetry is off, so the service is also a refusing proxy.
    proxies = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": "127.0.0.1"}
    own = {"HOME": str(project.root), "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused"}
    env = clean_environment(dict.fromkeys(_OFFLINE, "1") | proxies | own | _path())
    program, *arguments = command.split()
    return subprocess.run(
        [_installed(tool) / program, *arguments],
        cwd=project.root,
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )


def _topic(number):
    return "even" if number % 2 == 0 else "odd"


def promptfoo(project, url, count, options="", **config):
    tests = [
        {
            "vars": {"n": n},
            "metadata": {"topic": _topic(n)},
            "assert": [{"type": "equals", "value": str(2 * n), "metric": "exact"}],
        }
        for n in range(count)
    ]
    defaults = {"prompts": ["Double {{n}}"], "providers": ["openai:chat:doubler"], "tests": tests}
    project.write("promptfooconfig.yaml", defaults | config)
    done = _run("promptfoo", f"promptfoo eval --no-cache -o output.json {options}", project, url)
    return "output.json", done.stdout + done.stderr


def inspect(project, url, count, options="", scorers="match(numeric=True)"):
    project.write(
        "double.py",
        f"""
        from inspect_ai import Task, task
        from inspect_ai.dataset import Sample
        from inspect_ai.scorer import f1, match, model_graded_qa
        from inspect_ai.solver import generate

        @task
        def double():
            samples = [
                Sample(f"Double {{n}}", target=str(2 * n), metadata={{"topic": topic}})
                for n, topic in enumerate({[_topic(n) for n in range(count)]})
            ]
            return Task(dataset=samples, solver=generate(), scorer=[{scorers}])
        """,
    )
    model = "--model openai/doubler -M responses_api=false"
    command = f"inspect eval double.py {model} --no-fail-on-error --display plain {options}"
    done = _run("inspect", command, project, url)
    return "logs/*", done.stdout + done.stderr


def lm_eval(project, url, count, **config):
    rows = [{"n": n, "answer": str(2 * n), "topic": _topic(n)} for n in range(count)]
    project.cases(rows)
    task = {
        "task": "double",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "cases.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "Double {{n}}",
        "doc_to_target": "{{answer}}",
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    project.write("tasks/double.yaml", task | config)
    command = (
        "lm_eval --model local-chat-completions --apply_chat_template --include_path tasks "
        f"--model_args model=doubler,base_url={url}/v1/chat/completions --tasks double "
        "--log_samples --output_path out"
    )
    done = _run("lmeval", command, project, url)
    return "out/*/samples_*.jsonl", done.stdout + done.stderr


_ASK = """
import json, os, urllib.request
import pytest

def ask(n):
    body = {"model": "doubler", "messages": [{"role": "user", "content": f"Double {n}"}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""


def pytest(project, url, count, options="", more=""):
    test = f"""
@pytest.mark.parametrize("n", range({count}))
def test_doubles(n, record_property):
    record_property("topic", "odd" if n % 2 else "even")
    assert ask(n) == str(2 * n)
"""
    project.write("test_double.py", _ASK + test + more)
    command = f"pytest -q -p no:deepeval --junitxml report.xml {options}"
    done = _run("deepeval", command, project, url)
    return "report.xml", done.stdout + done.stderr


def deepeval(project, url, count):
    test = f"""
from deepeval import assert_test
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase

@pytest.mark.parametrize("n", range({count}))
def test_doubles(n):
    case = LLMTestCase(input=f"Double {{n}}", actual_output=ask(n), expected_output=str(2 * n))
    assert_test(case, [ExactMatchMetric()])
"""
    project.write("test_double.py", _ASK + test)
    done = _run("deepeval", "deepeval test run test_double.py --junitxml report.xml", project, url)
    return "report.xml", done.stdout + done.stderr


def jest(project, url, count, more=""):
    project.write("package.json", b"{}")
    test = f"""
async function ask(n) {{
  const body = JSON.stringify({{model: "doubler", messages: [{{content: `Double ${{n}}`}}]}});
  const url = process.env.OPENAI_BASE_URL + "/chat/completions";
  return (await (await fetch(url, {{method: "POST", body}})).json()).choices[0].message.content;
}}
describe("the model", () => {{
  test.each([...Array({count}).keys()])("doubles %i", async (n) => {{
    expect(await ask(n)).toBe(String(2 * n));
  }});
}});
"""
    project.write("double.test.js", test + more)
    reporter = _installed("jest").parent / "jest-junit"
    done = _run("jest", f"jest --reporters=default --reporters={reporter}", project, url)
    return "junit.xml", done.stdout + done.stderr


COUNT = 8
VERSIONS = {"good": {1}, "regressed": set(range(1, 8))}
"""The numbers that each version of the model gets wrong."""
RICH_PROMPTFOO = {
    "providers": ["openai:chat:doubler", {"id": "openai:chat:other", "label": "big"}],
    "defaultTest": {
        "options": {"provider": "openai:chat:grader"},
        "assert": [{"type": "llm-rubric", "value": "Is polite", "metric": "polite"}],
    },
}
RICH_INSPECT = "match(numeric=True), model_graded_qa()"
RICH_LM_EVAL = {
    "filter_list": [
        {"name": "first", "filter": [{"function": "take_first"}]},
        {"name": "digits", "filter": [{"function": "regex"}, {"function": "take_first"}]},
    ]
}
RICH_PYTEST = """
@pytest.mark.skip(reason="later")
def test_later(): pass

@pytest.mark.xfail
def test_known(): assert False

@pytest.fixture
def service(): raise OSError("no connection")

def test_needs_service(service): pass
"""
RICH_JEST = 'test.skip("later", () => {}); test.todo("some day");'


def _write_sample(name, tool, answer, *arguments, **options):
    service = Service(answer)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        pattern, _ = tool(project, service.url, *arguments, **options)
        (SAMPLES / name).mkdir(parents=True)
        for path in (*project.root.glob(pattern), *project.root.glob("out/*/results_*")):
            content = path.read_bytes()
            if path.suffix != ".eval":
                for place in (folder, TOOLS, sys.base_prefix):
                    content = content.replace(os.fsencode(place), b"/project")
                # Drop pytest's tracebacks, which quote other projects' code.
                content = re.sub(rb'(<failure message="[^"]*">)[^<]*', rb"\1", content)
            (SAMPLES / name / path.name).write_bytes(content)
    service.stop()


if __name__ == "__main__":
    shutil.rmtree(SAMPLES, ignore_errors=True)
    for each in (promptfoo, inspect, lm_eval, pytest, jest, deepeval):
        for version, wrong in VERSIONS.items():
            _write_sample(f"{each.__name__}-{version}", each, model(wrong), COUNT)
    mixed, steady = model(wrong={1}, broken={2}), model(wrong={1})
    _write_sample("promptfoo-rich", promptfoo, mixed, 3, "--repeat 2", **RICH_PROMPTFOO)
    _write_sample("inspect-rich", inspect, steady, 2, "--epochs 2 --log-format json", RICH_INSPECT)
    _write_sample("lm_eval-rich", lm_eval, steady, 3, **RICH_LM_EVAL)
    _write_sample("pytest-rich", pytest, steady, 3, "--count 2 --reruns 1", RICH_PYTEST)
    _write_sample("jest-rich", jest, steady, 3, RICH_JEST)
