"""The audit's sections, in order. Each takes `full` (false for a quick run) and returns a Table."""

from tests.audit import (
    cases_needed,
    classes,
    early_stopping,
    enumerated,
    enumerated_means,
    enumerated_quantiles,
    history,
    judges,
    noisy_systems,
    simulated,
    suite_size,
)

SECTIONS = (
    enumerated.rate_errors,
    enumerated.paired_errors,
    enumerated_quantiles.quantile_errors,
    enumerated_means.mean_errors,
    simulated.fixed_size_errors,
    simulated.stopping_errors,
    cases_needed.against_targets,
    early_stopping.calls_used,
    early_stopping.wrong_decisions,
    classes.bootstrap_errors,
    noisy_systems.profiles,
    noisy_systems.hardest_cases,
    noisy_systems.reruns,
    noisy_systems.classes,
    history.slides_stopped,
    history.unchanged_branches,
    judges.threshold_errors,
    judges.weighted_errors,
    judges.score_errors,
    judges.validation_with_few_labels,
    suite_size.what_each_size_can_show,
)
