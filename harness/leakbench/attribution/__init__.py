"""Says where a leak comes from. It traces after the last sample or in a second run, never during samples."""

from leakbench.attribution.plan import Plan, plan_for
from leakbench.attribution.trace import attribute
from leakbench.model.attribution import Attribution, Frame, Frames, Handles, Site, culprit
