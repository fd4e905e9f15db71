name: Example
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions: {}
jobs:
  gate:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read
      pull-requests: write
      checks: write
      statuses: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: python3 oloproof/examples/http/server.py --host 0.0.0.0 --rules v2 &
      - uses: ./ # zizmor: ignore[self-repository] Not every runner knows `$/` yet.
        with:
          config: oloproof/examples/http/oloproof.yaml
          policy: |
            oloproof/examples/http/release.yaml
            .github/example-policy.yaml
          # The runner, as a container on Docker's default bridge sees it.
          candidate-url: http://172.17.0.1:8765
