"""N-gram tables: formats, look-up and counting. Internal: the public API is `unmask`."""


class TableError(ValueError):
    """A table or a corpus cannot be used. The message names the file and the cause."""
