"""Private: turns an integer network into commands."""
