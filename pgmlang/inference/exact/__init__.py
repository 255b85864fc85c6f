"""Exact inference over finite variables."""
