"""The errors that users see."""


class XnoriteError(Exception):
    """A mistake in what the user asked for, or a failed run. The message names the cause."""
