"""Brings what earlier releases stored up to today's formats. No other code knows of those."""
