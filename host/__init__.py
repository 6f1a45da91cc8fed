from host.errors import XnoriteError

__all__ = ["XnoriteError"]
