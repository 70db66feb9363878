# Written by `leakbench init`. It fails if a pull request brings a new leak, or if a case cannot be measured.
name: Leaks

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: leaks-${{ github.ref }}
  cancel-in-progress: true

<% include "cases.yml" %>

jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
<% include "checkout.yml" %>
      # HEAD is the pull request merged into its base, so its first parent is that base.
      - name: Compare the pull request with its base
        working-directory: ${{ runner.temp }}/leaks
        run: asv continuous HEAD^1 HEAD
