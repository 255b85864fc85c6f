"""A package, so that it comes before any `tests` that a dependency installs."""
