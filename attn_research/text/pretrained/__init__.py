"""GPT-2 and T5 checkpoints in these same layers."""
