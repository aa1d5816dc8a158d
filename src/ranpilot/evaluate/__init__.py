"""Splits, metrics, intervals, leak checks and closed-loop rollouts."""
