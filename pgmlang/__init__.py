"""Probabilistic graphical models: write or open one, and ask it questions."""
