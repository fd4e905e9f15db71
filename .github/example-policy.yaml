# The example's own compare.yaml asks for an improvement, which most changes are not.
version: 1
rules:
  - {id: intents-hold, metric: intent_correct, kind: regression_count, max_regressions: 0}
  - {id: order-ids-hold, metric: order_id_correct, kind: regression_count, max_regressions: 0}
