name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions: {}
concurrency: release
jobs:
  publish:
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    steps:
      # The job pushes the major tag, so it keeps its credentials.
      - uses: actions/checkout@v5 # zizmor: ignore[artipacked]
      - run: .ci/tools buildah qemu-user-static
      - name: Publish the images, and move the major tag
        env:
          TOKEN: ${{ github.token }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          echo "$TOKEN" | buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io
          .ci/release "$GITHUB_REF_NAME" "ghcr.io/${GITHUB_REPOSITORY,,}"
