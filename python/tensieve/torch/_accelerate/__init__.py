"""Routes ATen's operators through the library, for models that do not know of it."""

from ._switch import accelerate

__all__ = ["accelerate"]
