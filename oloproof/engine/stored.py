"""Find runs that were made earlier, and decide on them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from oloproof.gate.fit import require_applicable_rule
from oloproof.model.errors import ConfigError
from oloproof.model.evidence import CaseRecord
from oloproof.model.observer import Observer
from oloproof.model.policy import Policy
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.privacy.content import restrict
from oloproof.store.run_file import encode_run, read_run, write_file
from oloproof.store.store import Store, store_folder

PolicySources = Sequence[str | Path | dict[str, object]]


def has_store(config: Path) -> bool:
    return (store_folder(config.absolute().parent) / "store.db").exists()


def open_store(config: Path) -> Store:
    """The store beside `config`. Reading never creates one."""
    if not has_store(config):
        raise ConfigError(
            f"There are no runs beside {config}. Make one with `oloproof run`, name the suite "
            "with --config, or check the path of the run file."
        )
    return Store(store_folder(config.absolute().parent))


def find_run(reference: str | Path, config: Path, beside: Iterable[CaseRecord] = ()) -> Run:
    """By run file, id, unique prefix or `latest`. What is equal is shared with `beside`."""
    path = Path(reference)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return read_run(path, beside)
    with open_store(config) as store:
        return store.load(store.resolve(str(reference)), beside)


def save_run(run: Run, path: Path) -> None:
    """A run file is made to travel, so it keeps to the suite's `egress` if there is one."""
    write_file(path, encode_run(run if run.egress is None else restrict(run, run.egress)))


def check_baseline(baseline: Run, project: str) -> Run:
    if baseline.project != project:
        raise ConfigError(
            f"The baseline is from the project `{baseline.project}` and the candidate from "
            f"`{project}`. Compare two runs of one suite."
        )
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
    policies: PolicySources | Policy = (),
    accepted_by: str | None = None,
    observer: Observer | None = None,
    gating: bool = True,
) -> Result:
    """Decide by `policies`, or the files beside the config, or the run's own policy.

    A gate needs a rule to decide. A plan or a page, with `gating` off, does not.
    """
    from oloproof.gate.decide import decide

    policy = _policy_for(run, config, policies)
    if gating and not policy.rules:
        raise ConfigError(
            f"There is no policy to decide by. Put release.yaml or compare.yaml beside {config}, "
            "or name one with --policy (`policy=` in Python)."
        )
    if gating:
        require_applicable_rule(policy, baseline is not None)
    if baseline and not policies:
        run = replace(run, policy=policy)  # So that relaxing it since the run shows as a change.
    if baseline:
        check_baseline(baseline, run.project)
        run = _with_regrading(run, baseline, config, observer or Observer())
    return decide(_validated_here(run, config), policy, baseline, accepted_by=accepted_by)


def _policy_for(run: Run, config: Path, policies: PolicySources | Policy) -> Policy:
    from oloproof.suite.policy import from_here, load_policy, project_files

    if isinstance(policies, Policy):
        return policies
    policy = load_policy(project_files(config), from_here(policies))
    return policy if policy.rules else run.policy


def _validated_here(run: Run, config: Path) -> Run:
    """Like the policy, a validation beside the config replaces the one that the run carries."""
    from oloproof.suite.judge_files import with_validations
    from oloproof.suite.policy import project_files

    return replace(run, metrics=with_validations(run.metrics, project_files(config)))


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
