"""Saves and loads a policy."""
