version: 1
rules:
  - {id: no-call-breaks, metric: right_calls, kind: regression_count, max_regressions: 0}
  - {id: always-in-bounds, metric: stays_in_bounds, kind: observed_count, max_failures: 0}
