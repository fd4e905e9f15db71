rules:
  unpinned-uses:
    config:
      policies:
        # Release tags, which Dependabot keeps current.
        "*": ref-pin
