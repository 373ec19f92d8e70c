"""Scheduling, caching and sampling: what the worker does with submissions."""
