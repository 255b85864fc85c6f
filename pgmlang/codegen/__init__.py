"""Turns expressions into functions that run interpreted or compiled, and keeps them on disk."""
