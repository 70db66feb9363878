# Written by `leakbench init`. It fails when the newest release changes a verdict. The page is its artifact.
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
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
<% include "install.yml" %>
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/history
          key: leak-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: leak-history-
      - name: Measure the newest releases
<% if case_folders %>
        run: |
          IFS=: read -ra folders <<< "$LEAKBENCH_CASES"
          mapfile -t cases < <(find "${folders[@]}" -maxdepth 2 -name case.toml -printf '%h\n' | sed 's|.*/||')
          leakbench nightly --out "$RUNNER_TEMP/history" --sweep-budget 0 "${cases[@]}"
<% else %>
        # Add the names of the cases that matter to you. Without any, all of them are measured.
        run: leakbench nightly --out "$RUNNER_TEMP/history" --sweep-budget 0
<% endif %>
      - if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/history/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/history
          key: leak-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: leak-page
          path: ${{ runner.temp }}/history/site
          overwrite: true
