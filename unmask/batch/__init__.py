"""Many prompts: their log, and their evaluation."""
