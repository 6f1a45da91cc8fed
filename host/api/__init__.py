"""Private: the classes and functions that `host` exports."""
