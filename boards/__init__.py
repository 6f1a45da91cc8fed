"""A package for each board, whose `BOARD` is a `hw.flow.board.Board`."""
