"""Choosing a block's tokens jointly, with n-gram scores."""
