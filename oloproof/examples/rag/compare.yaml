version: 1
rules:
  - {id: retrieval-holds, metric: passages_found, kind: non_inferiority, margin: 0.15}
  - {id: no-answer-breaks, metric: answer_correct, kind: regression_count, max_regressions: 0}
