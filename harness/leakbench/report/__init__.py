"""Drafts the bug report for a verdict. A person files it: nothing here posts anywhere."""

from leakbench.report.bundle import Report, write_report
