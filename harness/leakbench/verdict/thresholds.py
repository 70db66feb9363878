"""The numbers that mean the same to several parts of the judge. Any other stands beside its use."""

from leakbench.units import MIB

# Imports, first calls and the filling of prefetch queues are over by then.
WARM_UP_STEPS = 8
# Nothing is collected or trimmed for this share of a run, so that it shows what a user sees.
UNDISTURBED_SHARE = 1 / 3
# The judged part of a run is cut into this many, which gives three rises to compare.
BLOCKS = 4
# The samples in a run. This gives four to each of the BLOCKS in its later half.
SAMPLES = 32
# With fewer, a confidence interval for a slope does not exist.
FEWEST_SAMPLES = 6
# A quick run takes this many steps, unless that needs more than this time. They outlast a cache of a thousand
# entries. In a shorter run, libraries may still be warming up.
QUICK_STEPS, QUICK_SECONDS = 2048, 5
# A watched job loads its data in this first share of its time, and saves and tears down in this last one.
START_UP_SHARE, SHUTDOWN_SHARE = 0.25, 0.1

# The smallest block that an allocator hands out is 16 B, and a list's own array takes 8 B per item.
SMALLEST_LEAK_BYTES = 12
# Growth of less than this is not worth a user's time.
MATTERS_BYTES = MIB
# Nor is growth that is unsteady, or has ended, and is under this share of the job's memory.
MATTERS_SHARE = 0.02
# Nor are fewer new threads, descriptors or mappings than this, unless they come steadily.
MATTERS_HANDLES = 8
# Resident memory moves by a huge page or two for no reason that a user could act on.
PAGES_BYTES = 4 * MIB
# A difference counts when it is this many times the usual difference between neighbours.
NOISE_MARGIN = 2
