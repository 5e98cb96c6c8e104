"""Argument parsing and printing. The heavy imports wait until a command runs."""
