"""Between what users type or read and the ids of a canvas."""
