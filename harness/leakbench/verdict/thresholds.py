"""Every number that a verdict depends on, with its basis. None is set to suit one workload."""

from leakbench.units import MIB

# The length of a run

# Imports, first calls and the filling of prefetch queues are over by then.
WARM_UP_STEPS = 8
# Nothing is collected or trimmed for this share of a run, or this long, so that it shows what a user sees.
UNDISTURBED_SHARE, UNDISTURBED_SECONDS = 1 / 3, 10
# The samples in a run. This gives four to each of the BLOCKS in its later half.
SAMPLES = 32
# With fewer, a confidence interval for a slope does not exist.
FEWEST_SAMPLES = 6
# A quick run takes this many steps, unless that needs more than this time. They outlast a cache of a thousand
# entries. In a shorter run, libraries may still be warming up.
QUICK_STEPS, QUICK_SECONDS = 2048, 5
# If nothing at all has grown, a quick run ends once it has taken both this many steps and this much time.
GLANCE_STEPS, GLANCE_SECONDS = 256, 0.5
# Budgets take at most this share of what a hard stop leaves, so that the run ends by itself.
HARD_STOP_SHARE = 0.6
# A watched job loads its data in this first share of its time, and saves and tears down in this last one.
START_UP_SHARE, SHUTDOWN_SHARE = 0.25, 0.1
# Imports that go on for longer, even from a network disk, are part of the work.
LONGEST_START_UP_S = 120
# An idle server or notebook kernel uses less than this share of a core, and an idle polling loop wakes up no
# more often than this.
IDLE_CORES, IDLE_WAKEUPS_PER_S = 0.05, 2

# How much growth counts

# The smallest block that an allocator hands out is 16 B, and a list's own array takes 8 B per item.
SMALLEST_LEAK_BYTES = 12
# Free lists, malloc's caches and specialised bytecode settle with the number of steps, so a short run must
# show more: this divided by its steps, which is 340 KiB over 12 steps and 10 KiB over 400.
SETTLING_BYTE_STEPS = 4 * MIB
# Less than this, or than this share of the job, or than this many handles, is not worth a user's time.
MATTERS_BYTES, MATTERS_SHARE, MATTERS_HANDLES = MIB, 0.02, 8
# Resident memory moves by a huge page or two for no reason that a user could act on.
PAGES_BYTES = 4 * MIB
# The GPU's driver loads kernels as they are first used.
GPU_DRIVER_BYTES = 16 * MIB
# glibc keeps one freed block of up to this size for reuse in the next step, which is not worth reporting.
LARGEST_HEAP_BLOCK_BYTES = 32 * MIB
# Something must happen this often to count, since handles and buffers are often created lazily.
FEWEST_EVENTS = 3

# The shape of growth

# The judged part of a run is cut into this many, which gives three rises to compare.
BLOCKS = 4
# Each block must rise by at least this share of the mean rate. If growth comes in stairs, a block can get as
# little as a third of its share of them.
LEAST_SHARE = 0.3
# Growth is steady if its late rate is at least this share of its early one. A cache that fills with a time
# constant of up to the run's length slows down more than that.
STEADY_RATIO = 0.8
# A difference counts when it is this many times the usual difference between neighbours.
NOISE_MARGIN = 2
# A thing explains an amount, or keeps up with a pace, when it comes to this share of it.
MOST = 0.5
