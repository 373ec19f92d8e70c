"""The Ops protocol and the backends that implement it."""
