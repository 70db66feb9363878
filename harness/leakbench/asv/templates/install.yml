      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install leakbench
        env:
          REQUIREMENT: ${{ vars.LEAKBENCH_REQUIREMENT }}
<% if requirement %>
          DEFAULT_REQUIREMENT: [[ requirement | text ]]
        run: python -m pip install --quiet -- "${REQUIREMENT:-$DEFAULT_REQUIREMENT}"
<% else %>
        run: |
          if [ -z "$REQUIREMENT" ]; then
            echo "::error::Set the repository variable LEAKBENCH_REQUIREMENT to leakbench's git URL, as pip takes it."
            exit 2
          fi
          python -m pip install --quiet -- "$REQUIREMENT"
<% endif %>
