"""The outcomes of runs: as typed values, as files, in words and as charts."""

from leakbench.results.runs import Failed, Fault, Judged, Result, Run, Skipped, Watched
from leakbench.results.stored import Boundary, read_results, write_results
