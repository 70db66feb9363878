"""The code that runs inside a measured interpreter.

It uses only the standard library, and runs on Python 3.7. `server.py` answers leakbench's requests with the
help of `readers`, `census` and `trace`. The folder above holds the programs that leakbench starts by path.
"""

import os

# A frame whose file begins with this is leakbench's, and not the workload's.
OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
