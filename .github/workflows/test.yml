name: Test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.x"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
  slower:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [test-slow, test-lowest, test-browser, test-container, audit]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.target == 'test-container'
        uses: mamba-org/setup-micromamba@v2
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
