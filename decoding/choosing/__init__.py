"""Which token each open position would take."""
