"""From the operations of a launch to its jobs."""
