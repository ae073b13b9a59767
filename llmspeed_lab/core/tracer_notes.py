"""Why Nsight Compute's counts may differ from the tracer's, for `Family.tracer_notes`."""

BROADCAST = "Lanes that read the same vector share a wavefront."
CP_ASYNC = "`cp.async` writes shared memory by a path that ncu does not count as a store."
TMA = "ncu's counters are of the threads' own accesses, and TMA's go past them."
MBARRIERS = "The tracer leaves out the mbarriers."
CONTENTION = "Accesses made while `wgmma` reads shared memory seem to take further wavefronts."
UNEXPLAINED = "The other difference is unexplained."
