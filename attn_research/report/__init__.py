"""Renders a trial as tables, sentences and plots. Nothing here needs JAX or weights."""
