"""Which runs come next, and what they show: pure functions of a plan and the results so far."""
