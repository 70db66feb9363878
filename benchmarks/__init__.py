"""asv's benchmarks are made from the cases, so a new case changes nothing here."""

from leakbench.asv.suite import benchmarks

globals().update(benchmarks())
