name: Prepare a nightly job
description: Installs leakbench, and checks the results branch out in history/.
inputs:
  history:
    description: The commit of the results branch to check out
    default: results
runs:
  using: composite
  steps:
    # Cases run the newest code from the package indexes, so the token must not stay on disk.
    - uses: actions/checkout@v7
      with:
        ref: ${{ inputs.history }}
        path: history
        persist-credentials: false
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        cache: pip
    - run: python -m pip install --quiet .
      shell: bash
