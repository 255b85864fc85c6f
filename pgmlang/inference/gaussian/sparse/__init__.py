"""Elimination of Gaussian variables over a tree of cliques: multifrontal sparse Cholesky."""
