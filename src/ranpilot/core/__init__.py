"""Errors, settings, random streams, the task and policy contracts, and results."""
