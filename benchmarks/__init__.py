"""Skerry against its peers and the machine's limits. docs/performance.md describes the method."""
