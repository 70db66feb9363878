"""Each module here is one command, and defines a function named `command`.

Put heavy imports inside that function, so that start-up stays quick. To list a new command under a heading of
`leakbench --help`, name it in `cli/overview.py`.
"""
