"""Private: turns an integer network into commands."""

from host.compiler.plan import predict

__all__ = ["predict"]
