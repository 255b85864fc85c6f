"""Expression nodes, their constructors and a NumPy evaluator."""
