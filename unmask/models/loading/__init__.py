"""From a name to weights on a device."""
