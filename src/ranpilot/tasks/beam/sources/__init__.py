"""Readers that turn each public format into the beam table."""
