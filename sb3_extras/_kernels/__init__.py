"""Compiled code, which knows nothing of torch's modules."""
