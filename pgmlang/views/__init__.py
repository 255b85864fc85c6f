"""A factor graph read in the form that an algorithm needs."""
