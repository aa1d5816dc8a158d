"""Propagation, fading, antenna arrays and 3GPP tables."""
