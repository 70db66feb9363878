      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
<% include "install.yml" %>
      - name: Prepare the asv project
        env:
          PACKAGE: [[ package | text ]]
          PROJECT: [[ project | text ]]
        run: leakbench init "$RUNNER_TEMP/leaks" --repo "$PROJECT" --package "$PACKAGE"
