"""What names and expressions mean: scopes, types, shapes and distributions."""
