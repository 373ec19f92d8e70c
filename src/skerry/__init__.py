"""Skerry: a local inference server for models that read text and images."""
