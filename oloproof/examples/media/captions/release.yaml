version: 1
rules:
  - id: caption-floor
    metric: caption_matches
    min: 0.8
