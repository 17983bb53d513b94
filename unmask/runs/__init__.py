"""What a run leaves behind: results, frames and traces. None of it needs a model."""
