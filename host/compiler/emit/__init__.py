"""From tiled jobs to commands, with the room that they take on the chip."""
