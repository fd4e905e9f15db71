"""Find runs that were made earlier, and decide on them."""

from collections.abc import Sequence
from pathlib import Path

from oloproof.gate.fit import require_applicable_rule
from oloproof.model.errors import ConfigError
from oloproof.model.observer import Observer
from oloproof.model.policy import Policy
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.store.run_file import read_run
from oloproof.store.store import Store, store_folder

PolicySources = Sequence[str | Path | dict[str, object]]


def open_store(config: Path) -> Store:
    """The store beside `config`. Reading never creates one."""
    folder = store_folder(config.absolute().parent)
    if not (folder / "store.db").exists():
        raise ConfigError(
            f"There are no runs beside {config}. Make one with `oloproof run`, name the suite "
            "with --config, or check the path of the run file."
        )
    return Store(folder)


def find_run(reference: str | Path, config: Path) -> Run:
    """By run file, id, unique prefix or `latest`."""
    path = Path(reference)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return read_run(path)
    with open_store(config) as store:
        return store.load(store.resolve(str(reference)))


def check_baseline(baseline: Run) -> Run:
    if baseline.status != "complete":
        ending = "stopped early" if baseline.status == "stopped_early" else "was interrupted"
        raise ConfigError(
            f"{baseline.id} cannot be a baseline: it {ending}. "
            "Run it whole with `oloproof run --reuse --out FILE`."
        )
    return baseline


def decide_stored(
    run: Run,
    baseline: Run | None,
    config: Path,
    policies: PolicySources = (),
    accepted_by: str | None = None,
    observer: Observer | None = None,
) -> Result:
    """Decide by `policies`, or the files beside the config, or the run's own policy."""
    from oloproof.gate.decide import decide

    policy = _policy_for(run, config, policies)
    require_applicable_rule(policy, baseline is not None)
    if baseline:
        if baseline.project != run.project:
            raise ConfigError(
                f"The baseline is from the project `{baseline.project}` and the candidate from "
                f"`{run.project}`. Compare two runs of one suite."
            )
        run = _with_regrading(run, check_baseline(baseline), config, observer or Observer())
    return decide(run, policy, baseline, accepted_by=accepted_by)


def _policy_for(run: Run, config: Path, policies: PolicySources) -> Policy:
    from oloproof.suite.policy import from_here, load_policy, project_files

    policy = load_policy(project_files(config), from_here(policies))
    return policy if policy.rules else run.policy


def _with_regrading(run: Run, baseline: Run, config: Path, observer: Observer) -> Run:
    """Evaluators come only from the local suite: a run file never gets to run code."""
    done = run.alignment and run.alignment.baseline_id == baseline.id
    if done or not config.is_file() or _graded_alike(run, baseline):
        return run
    from oloproof.engine.running import aligned
    from oloproof.suite.suite import load_suite

    return aligned(run, baseline, load_suite(config), observer)


def _graded_alike(run: Run, baseline: Run) -> bool:
    old = {record.id: record for record in baseline.cases}
    return all(baseline.source_like(metric) for metric in run.metrics) and all(
        record.same_reference(old.get(record.id, record)) for record in run.cases
    )
