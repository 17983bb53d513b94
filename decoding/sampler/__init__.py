"""What rows need from the logits, and the work on the device that gives it."""
