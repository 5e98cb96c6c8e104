"""From a sweep's records to intervals, verdicts and pages. Nothing here needs JAX or weights."""
