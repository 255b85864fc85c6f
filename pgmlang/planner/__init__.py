"""Simplifies a query, collects proposals, chooses and explains."""
