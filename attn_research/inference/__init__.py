"""A trained model at work on text."""
