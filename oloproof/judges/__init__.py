"""Model judges: asking them, labelling their outputs, and validating them."""

PROVIDES = {
    "evaluator": {
        "rubric_judge": "rubric:RubricJudge",
        "word_error_rate": "word_error_rate:WordErrorRate",
    },
    "command": {"labels": "commands:labels", "evaluators": "commands:evaluators"},
    "hook": {
        "with_validations": "files:with_validations",
        "agreement_of": "agreement:agreement_of",
        "validation_change": "agreement:validation_change",
        "judge_may_decide": "agreement:may_decide",
        "judged_level": "agreement:judged_level",
        "judge_badge": "report:judge_badge",
        "judge_notes": "report:judge_notes",
        "judges_json": "report:judges_json",
    },
}
