version: 1
rules:
  - id: all-fit
    metric: thumbnail_fits
    kind: observed_count
    max_failures: 0
  - id: all-alike
    metric: looks_like_photo
    kind: observed_count
    max_failures: 0
