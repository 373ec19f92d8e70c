"""The three reference set-ups at their real size, with random weights."""
