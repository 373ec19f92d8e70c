"""Networks, which the worker runs, and weight-free processors, which the front uses."""
