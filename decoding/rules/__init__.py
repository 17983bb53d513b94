"""Which positions are committed or reopened, and when an answer is over."""
