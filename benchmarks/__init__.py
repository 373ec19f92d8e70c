"""Skerry against llama.cpp. docs/performance.md describes the method."""
