"""Private: runs an executable, on the board or the simulator. It never compiles."""
