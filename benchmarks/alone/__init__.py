"""Skerry against itself, and against the clock."""
