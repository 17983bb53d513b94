"""Our own transformer: the fast path for dense Llama-like models."""
