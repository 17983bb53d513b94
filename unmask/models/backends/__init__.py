"""The ways to run a model's forward."""
