"""The worker process, and the front's hold on it."""
