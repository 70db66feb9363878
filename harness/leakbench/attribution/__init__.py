"""Says where a leak comes from, in a pass of its own so that tracing never disturbs a measurement."""

from leakbench.attribution.trace import Plan, attribute, plan_for
from leakbench.model.attribution import Attribution, Frame, Frames, Handles, Site, culprit
