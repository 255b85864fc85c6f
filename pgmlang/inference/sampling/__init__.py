"""Markov chain Monte Carlo: one sweep over blocks, with a kernel chosen for each."""
