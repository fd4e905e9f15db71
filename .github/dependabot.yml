version: 2
updates:
  - package-ecosystem: github-actions
    directories: [/, /.github/actions/native]
    schedule: {interval: monthly}
    cooldown: {default-days: 7}
