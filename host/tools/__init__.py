"""Private: the work behind the commands, built on the public interface."""
