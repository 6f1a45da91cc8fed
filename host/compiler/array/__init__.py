"""From a job's weights to the steps and the ring words of the array."""
