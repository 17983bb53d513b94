"""A loaded model with its tables, and the requests that run on it."""
