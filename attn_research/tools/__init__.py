"""What is done with a finished run or a new machine."""
