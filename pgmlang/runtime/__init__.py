"""Runs a plan: budgets, seeds, threads, batches and progress."""
