"""A graph over finite variables as explicit tables, with chains for reductions and gates."""
