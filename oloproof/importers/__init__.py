"""Read the results that another evaluation tool wrote, as a run."""

FORMATS = ("inspect", "junit", "promptfoo", "lm_eval", "table")
"""The modules that each define a `FORMAT`, in the order in which a file is offered to them."""

PROVIDES = {
    "hook": {
        "import_results": "run:import_results",
        "results_notes": "formats:notes",
        "results_small_print": "formats:small_print",
        "results_repeats": "formats:repeat_advice",
        "results_command": "formats:workflow_command",
    }
}
