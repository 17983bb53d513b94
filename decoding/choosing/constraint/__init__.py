"""Keeps a canvas completable to an answer that an automaton accepts, after every step."""
