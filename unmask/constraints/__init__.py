"""The shape that an answer must have: a regular expression, a JSON schema or a list of texts."""
