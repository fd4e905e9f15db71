version: 1
rules:
  - id: none-break
    metric: looks_like_photo
    kind: regression_count
    max_regressions: 0
