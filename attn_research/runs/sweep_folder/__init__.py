"""A sweep's folder: `sweep.json`, and its runs. Launchers write it, and reports read it."""
