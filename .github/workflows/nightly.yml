# docs/nightly.md says how to set this up. No job that runs a case can write to the repository.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: nightly

env:
  LEAKBENCH_MACHINE: github
  SWEEP_BUDGET: 3600 # seconds per run for sweeping libraries' own tests; 0 turns that off

jobs:
  start:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write
    outputs:
      night: ${{ steps.date.outputs.night }}
    steps:
      - uses: actions/checkout@v7
      - name: Choose the date that all shards use
        id: date
        run: echo "night=$(date --utc +%F)" >> "$GITHUB_OUTPUT"
      - name: Create the results branch if it is missing
        run: |
          if ! git ls-remote --exit-code origin refs/heads/results; then
            git switch --orphan results
            git -c user.name=leakbench -c user.email=leakbench@users.noreply.github.com \
              commit --allow-empty --message "Start the history"
            git push origin results
          fi

  plan:
    needs: start
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      history: ${{ steps.plan.outputs.history }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/start-night
      - name: Count the shards, and choose the commit of the history that they all start from
        id: plan
        run: |
          matrix=$(leakbench nightly --out history --device cpu --sweep-budget "$SWEEP_BUDGET" --plan)
          echo "matrix=$matrix" | tee --append "$GITHUB_OUTPUT"
          echo "history=$(git -C history rev-parse HEAD)" >> "$GITHUB_OUTPUT"

  cpu:
    name: cpu ${{ matrix.shard }} (${{ matrix.work }})
    needs: [start, plan]
    runs-on: ubuntu-24.04
    timeout-minutes: 240 # far more than the plan gives a shard, since one library can need more by itself
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      NIGHT: ${{ needs.start.outputs.night }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/start-night
        with:
          history: ${{ needs.plan.outputs.history }}
      - if: matrix.cache != '' # only as many shards as fit in the repository's caches together
        uses: actions/cache@v5
        with:
          path: ~/.cache/leakbench
          key: stacks-${{ matrix.cache }}-${{ hashFiles('cases/*/case.toml', 'locks/**', 'harness/leakbench/stacks/**/*.py') }}
      - run: leakbench nightly --out history --night "$NIGHT" --device cpu --sweep-budget "$SWEEP_BUDGET" --shard "$SHARD"
        timeout-minutes: 225
        continue-on-error: true # the merge job decides whether the run fails
      - uses: ./.github/actions/upload-changes
        with:
          name: shard-${{ matrix.index }}

  cuda:
    if: vars.LEAKBENCH_CUDA == 'true'
    needs: start
    runs-on: [self-hosted, linux] # it keeps its own cache of stacks
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      NIGHT: ${{ needs.start.outputs.night }}
    steps:
      - run: nvidia-smi
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/start-night
      - run: leakbench nightly --out history --night "$NIGHT" --device cuda
        timeout-minutes: 165
        continue-on-error: true
      - uses: ./.github/actions/upload-changes
        with:
          name: shard-cuda

  merge:
    needs: [plan, cpu, cuda]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      status: ${{ steps.merge.outputs.status }}
      site: github-pages-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/start-night
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - id: merge
        run: leakbench nightly --out history --merge shards || echo "status=$?" >> "$GITHUB_OUTPUT"
      - run: cat history/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: ./.github/actions/upload-changes
        with:
          name: night
      - uses: actions/upload-artifact@v7
        with:
          name: junit
          path: history/junit.xml
          overwrite: true
      - uses: actions/upload-artifact@v7
        with:
          name: proposals
          path: history/proposals
          if-no-files-found: ignore
          overwrite: true
      - uses: actions/upload-pages-artifact@v5
        with:
          # An earlier attempt's artifact stays, and deploy-pages refuses two of one name.
          name: github-pages-${{ github.run_attempt }}
          path: history/site

  store:
    needs: [start, merge]
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    env:
      NIGHT: ${{ needs.start.outputs.night }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: results
      - uses: actions/download-artifact@v8
        with:
          name: night
          path: ${{ runner.temp }}/night
      - name: Commit the results
        run: |
          # Copy only these names, so that nothing a case wrote can land in .git or .github.
          for name in night.json measurements sweeps findings reports; do
            if [ -e "$RUNNER_TEMP/night/$name" ]; then cp --recursive "$RUNNER_TEMP/night/$name" .; fi
          done
          git add --all
          git -c user.name=leakbench -c user.email=leakbench@users.noreply.github.com \
            commit --allow-empty --message "Add the night of $NIGHT"
          git push

  pages:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: ${{ needs.merge.outputs.site }}

  tell:
    needs: [merge, store]
    if: ${{ !cancelled() && needs.store.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/start-night
      - run: python -m leakbench.nightly.issues history
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - if: needs.merge.outputs.status == '3'
        run: echo "::warning::Something could not be measured or swept. The summary says which, and why."
      - name: Fail on a new finding or an unreadable file
        if: needs.merge.outputs.status == '1' || needs.merge.outputs.status == '2'
        run: exit 1
