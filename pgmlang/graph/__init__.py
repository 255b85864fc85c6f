"""The factor graph, queries and answers."""
