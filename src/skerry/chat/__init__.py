"""From a request to prompt tokens, and from sampled tokens to text."""
