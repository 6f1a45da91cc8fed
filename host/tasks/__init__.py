"""Private: reads a model's raw output as what the task asked for."""
