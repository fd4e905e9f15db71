name: Oloproof without Docker
description: The same gate on the runner itself, for localhost, macOS, Windows and the job's own Python.
inputs:
  config:
    description: The suite.
    default: oloproof.yaml
  policy:
    description: Policy files, one a line. By default, release.yaml and compare.yaml beside the suite.
  results:
    description: Files that another tool wrote, one path or glob a line. They are gated in place of a suite.
  candidate-url:
    description: The deployment under test. `suite` is the suite's own URL; empty is an error.
    default: suite
  candidate-built-from:
    description: "`merge` or `head`. By default `merge`, or `head` when the URL comes from a deployment."
  candidate-version:
    description: Names what is deployed. By default, the commit that it was built from.
  deployment-environment:
    description: Find the URL among the commit's deployments to this environment.
  wait-timeout:
    description: Seconds to wait for the deployment, and for a baseline still being made.
    default: "300"
  baseline-url:
    description: Run the baseline live here when no artifact serves.
  suite-changes:
    description: "`review` asks a person to accept a weakened suite; `allow` only lists it."
    default: review
  name:
    description: Keys the comment, status, check run and artifacts. By default, the suite's project.
  advisory:
    description: Report, but never block.
    default: "false"
  comment:
    description: Comment on the pull request.
    default: "true"
  shard:
    description: "`I/N` runs one share of the cases; `merge` joins the shares and decides."
  requirements:
    description: Packages for a callable, or files that list them, one a line.
  github-token:
    description: Reads artifacts and writes the comment, status and check run.
    default: ${{ github.token }}
outputs:
  gate:
    description: ALLOW, WARN, BLOCK or UNDECIDED.
    value: ${{ steps.gate.outputs.gate }}
  exit-code:
    description: The exit code, also in advisory mode.
    value: ${{ steps.gate.outputs.exit-code }}
  baseline-sha:
    description: The commit whose baseline was used or stored.
    value: ${{ steps.gate.outputs.baseline-sha }}
  result-file:
    description: The result as JSON, relative to the workspace.
    value: ${{ steps.gate.outputs.result-file }}
  report-file:
    description: The HTML report, relative to the workspace.
    value: ${{ steps.gate.outputs.report-file }}
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: |
        python=$(command -v python || command -v python3)
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          echo "::error::Oloproof needs Python 3.11 or later. Add actions/setup-python before it."
          exit 2
        fi
        own=$("$python" -I "$GITHUB_ACTION_PATH/../../../oloproof/installer.py" "$RUNNER_TEMP/oloproof")
        echo "own=$own" >> "$GITHUB_OUTPUT"
        echo "users=$("$python" -c 'import sys; print(sys.executable)')" >> "$GITHUB_OUTPUT"
    - id: gate
      shell: bash
      # With exec, a cancellation reaches the gate, which then ends its pending status.
      run: exec "$OWN_PYTHON" -E "$GITHUB_ACTION_PATH/../../../entrypoint.py"
      env:
        OWN_PYTHON: ${{ steps.install.outputs.own }}
        OLOPROOF_PYTHON: ${{ steps.install.outputs.users }}
        OLOPROOF_UPLOAD: step
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_RESULTS: ${{ inputs.results }}
        INPUT_CANDIDATE-URL: ${{ inputs.candidate-url }}
        INPUT_CANDIDATE-BUILT-FROM: ${{ inputs.candidate-built-from }}
        INPUT_CANDIDATE-VERSION: ${{ inputs.candidate-version }}
        INPUT_DEPLOYMENT-ENVIRONMENT: ${{ inputs.deployment-environment }}
        INPUT_WAIT-TIMEOUT: ${{ inputs.wait-timeout }}
        INPUT_BASELINE-URL: ${{ inputs.baseline-url }}
        INPUT_SUITE-CHANGES: ${{ inputs.suite-changes }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_ADVISORY: ${{ inputs.advisory }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
        INPUT_GITHUB-TOKEN: ${{ inputs.github-token }}
    # A baseline or a shard. Later jobs need it, so a failed upload fails this one.
    - if: ${{ !cancelled() && steps.gate.outputs.evidence-name }}
      continue-on-error: ${{ inputs.advisory == 'true' }}
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.gate.outputs.evidence-name }}
        path: ${{ steps.gate.outputs.evidence-files }}
        overwrite: ${{ github.run_attempt != '1' }}
        if-no-files-found: error
    # A pull request's own run and report. The decision stands without them.
    - if: ${{ !cancelled() && steps.gate.outputs.run-name }}
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.gate.outputs.run-name }}
        path: ${{ steps.gate.outputs.run-files }}
        overwrite: ${{ github.run_attempt != '1' }}
        if-no-files-found: error
