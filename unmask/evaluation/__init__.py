"""Comparing settings on a file of prompts: measures, a judge, intervals and the report."""
