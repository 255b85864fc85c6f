"""A model of many like statements, read as arrays and plates."""
