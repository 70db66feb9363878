# Written by `leakbench init`. It fails on the night after a leak was merged. The page is its artifact.
name: Nightly leaks

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly-leaks

<% include "cases.yml" %>

jobs:
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
<% include "checkout.yml" %>
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/leaks/.asv
          key: leak-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: leak-history-
      - name: Compare the newest commit with that of the last night
        working-directory: ${{ runner.temp }}/leaks
        run: |
          newest=$(git -C "$GITHUB_WORKSPACE" rev-parse HEAD)
          last=$(cat .asv/last-night 2>/dev/null || true)
          if ! git -C "$GITHUB_WORKSPACE" cat-file -e "$last^{commit}" 2>/dev/null; then
            last=$(git -C "$GITHUB_WORKSPACE" rev-parse --verify --quiet HEAD^1 || echo "$newest")
          fi
          status=0
          asv continuous "$last" "$newest" || status=$?
          # The next night compares with this commit, unless it could not be measured.
          if [ "$status" -le 1 ] || asv run "$newest^!" --skip-existing-successful; then last=$newest; fi
          echo "$last" > .asv/last-night
          exit "$status"
      - if: ${{ !cancelled() }}
        working-directory: ${{ runner.temp }}/leaks
        run: asv publish
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/leaks/.asv
          key: leak-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: leak-page
          path: ${{ runner.temp }}/leaks/.asv/site
          include-hidden-files: true
          overwrite: true
