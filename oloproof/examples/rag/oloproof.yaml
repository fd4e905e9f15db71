# A help-desk bot that retrieves passages and answers from them.
version: 1
project: help-desk
dataset:
  path: questions.csv
  id: No.
  input: {question: Question}
  expected: {answer: Answer, passages: Passages}
system:
  callable: bot:good # bot:regressed has lost part of its index.
evaluators:
  - type: retrieval
    criterion: passages_found
    field: sources.*.id
    expected_field: passages
    measure: recall
    k: 3
  - type: contains
    criterion: answer_correct
    field: answer
    casefold: true
