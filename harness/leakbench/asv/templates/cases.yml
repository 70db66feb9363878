env:
  LEAKBENCH_MACHINE: github
<% if case_folders %>
  LEAKBENCH_CASES: [[ case_folders | in_workspace ]]
<% endif %>
