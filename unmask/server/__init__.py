"""Serving requests: limits, the GPU worker and the API's endpoints."""
