"""Counts the Python containers of this process. `counting.py` takes a census, with the help of the rest."""
