"""Network files and data files."""
