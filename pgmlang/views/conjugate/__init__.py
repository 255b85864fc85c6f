"""How each statement depends on each variable: as a sum of coefficients times statistics."""
