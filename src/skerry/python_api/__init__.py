"""The door for Python programs. `skerry` itself exports what is public."""
