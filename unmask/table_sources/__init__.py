"""N-gram tables as users name them: files, pinned names, Hub repositories, recipes."""
