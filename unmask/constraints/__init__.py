"""Structured output: a regular expression, a JSON schema, a list of texts, or tool calls."""
