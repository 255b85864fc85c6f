"""Source spans, errors, files and the kernel decorator."""
