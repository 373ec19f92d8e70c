"""Model files, read into one config type and one naming scheme."""
