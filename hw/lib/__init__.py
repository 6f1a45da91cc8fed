"""Building blocks that know nothing of networks."""
