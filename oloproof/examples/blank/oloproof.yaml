# A suite to fill in for a service of your own.
version: 1
project: my-system
dataset: data/cases.jsonl
system:
  http:
    url: http://127.0.0.1:8000/answer # Each case's `input` is posted here as JSON.
    version: v1
    # headers: {Authorization: "Bearer ${API_TOKEN}"}
concurrency: {system: auto} # Finds how many calls at once the service can bear.
evaluators:
  - type: contains
    criterion: answer_correct
    field: answer
