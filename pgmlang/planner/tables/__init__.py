"""Poses a problem over tables, and reads the answer out of the result."""
