name: Oloproof
description: Decide, with intervals, whether a change to an AI system may merge.
branding: {icon: check-circle, color: green}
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
  exit-code:
    description: The exit code, also in advisory mode.
  baseline-sha:
    description: The commit whose baseline was used or stored.
  result-file:
    description: The result as JSON, relative to the workspace.
  report-file:
    description: The HTML report, relative to the workspace.
runs:
  using: docker
  image: Dockerfile
