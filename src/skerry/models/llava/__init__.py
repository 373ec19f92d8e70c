"""LLaVA 1.6, and the one-tile projectors of LLaVA 1.5."""
