"""Finding, reading and running models. Nothing here runs a checkpoint's own code."""
