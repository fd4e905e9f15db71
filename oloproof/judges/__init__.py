"""Model judges: asking them, labelling their outputs, and validating them."""

PROVIDES = {
    "evaluator": {
        "rubric_judge": "rubric:RubricJudge",
        "pairwise_judge": "rubric:PairwiseJudge",
        "word_error_rate": "speech:WordErrorRate",
    },
    "command": {"labels": "commands:labels", "evaluators": "commands:evaluators"},
    "hook": {
        "with_validations": "files:with_validations",
        "agreement_of": "agreement:agreement_of",
        "validation_change": "agreement:validation_change",
        "judge_may_decide": "agreement:may_decide",
        "judged_level": "thresholds:judged_level",
        "judged_on_altered_text": "prompts:judged_on_altered_text",
        "open_embedder": "providers:open_embedder",
        "model_use_estimate": "report:model_use_estimate",
        "judge_badge": "report:judge_badge",
        "judge_notes": "report:judge_notes",
        "judges_json": "report:judges_json",
    },
}
