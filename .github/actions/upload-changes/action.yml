name: Upload what a nightly job changed
description: Uploads the files of history/ that differ from the results branch. The rest can be large.
inputs:
  name:
    description: The artifact's name
    required: true
runs:
  using: composite
  steps:
    - run: |
        mkdir "$RUNNER_TEMP/changes"
        git ls-files -z --modified --others -- night.json measurements sweeps findings reports |
          xargs --null --no-run-if-empty cp --parents --target-directory "$RUNNER_TEMP/changes"
      shell: bash
      working-directory: history
    - uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/changes
        retention-days: 7
        overwrite: true
