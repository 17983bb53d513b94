"""The server: its limits, the GPU worker, the page and the API."""
