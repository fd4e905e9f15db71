"""The GitHub Action: record a baseline on a branch, gate a pull request."""
