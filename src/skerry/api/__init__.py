"""The HTTP server: what its routes share, and one package a dialect."""
