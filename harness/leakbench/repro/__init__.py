"""Makes `repro.py`, the script that shows a leak without leakbench: it shrinks, writes, pins and tries it."""
