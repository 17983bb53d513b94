"""Runs a batch of passes as one forward: the KV cache, attention and CUDA graphs."""
