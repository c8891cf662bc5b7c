"""A federation on one machine, and the baselines beside it."""
