"""Inference algorithms and the registry that lists them."""
