"""A model and its data to a factor graph, and the text of a query to a `Query`."""
