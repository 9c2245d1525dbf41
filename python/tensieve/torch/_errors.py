"""The errors of a refused call."""


# PyTorch raises RuntimeError for each of these, and the library tells them apart. Both are caught.
class BadTypeError(TypeError, RuntimeError):
    pass


class BadValueError(ValueError, RuntimeError):
    pass


class BadScalarError(OverflowError, RuntimeError):
    pass


REFUSALS = (TypeError, ValueError, OverflowError)


def as_runtime_error(refusal: Exception) -> Exception:
    """One of `REFUSALS`, as an error that is also a RuntimeError."""
    kinds = (BadTypeError, BadValueError, BadScalarError)
    kind = next(
        ours for ours, base in zip(kinds, REFUSALS, strict=True) if isinstance(refusal, base)
    )
    error = kind(*refusal.args)
    vars(error).update(vars(refusal))  # Its notes, and whether it was found late.
    return error
