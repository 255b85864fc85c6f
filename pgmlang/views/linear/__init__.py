"""A graph read as linear-Gaussian terms, given the values of some of its variables."""
