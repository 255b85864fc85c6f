"""A finite model as an energy: costs on nodes, and a weight times a shared table on edges."""
