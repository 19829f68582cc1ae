"""The exceptions and warnings that eagercy raises, with TensorFlow's status codes."""

import typing as _typing

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """The base of all status errors.

    Build one from a message, or as in TensorFlow from `(node_def, op, message)`.
    """

    error_code: int = UNKNOWN

    def __init__(self, *args: object, node_def: object = None, op: object = None, message: str | None = None) -> None:
        super().__init__(*args if message is None else (node_def, op, message))

    @property
    def node_def(self) -> object:
        """What was given as `node_def`. An op's own errors have None, as in eager TensorFlow."""
        return self.args[0] if len(self.args) >= 3 else None

    @property
    def op(self) -> object:
        """What was given as `op`, or None."""
        return self.args[1] if len(self.args) >= 3 else None

    @property
    def message(self) -> str:
        """The text of the error."""
        if not self.args:
            return ""
        return str(self.args[2 if len(self.args) >= 3 else 0])

    def __str__(self) -> str:
        return self.message


class CancelledError(OpError):
    """The work was cancelled before it finished."""

    error_code = CANCELLED


class UnknownError(OpError):
    """Something failed and no other class fits."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError, ValueError):
    """An op was given a value, shape or dtype that it cannot take."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """A timeout passed before the work finished."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """Nothing has the requested name."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """The name is already taken."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller is not allowed to do this."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError, MemoryError):
    """Memory, or another resource, ran out."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The call is valid, but not in the present state."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """The work was given up because of a failure elsewhere."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """A read went past the end of its data."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The operation is not supported."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant of the runtime does not hold."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached; a later try may work."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is truncated or corrupt."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""

    error_code = UNAUTHENTICATED


class GradientCheckError(AssertionError):
    """A derivative disagrees with finite differences."""


class GradientWarning(UserWarning):
    """A value that a tape is tracking left it, so a gradient may be incomplete."""


class ScalarWarning(UserWarning):
    """A tracked value became a Python number before the target was computed, so a gradient may be incomplete."""


class _InvalidArgumentSubclass(InvalidArgumentError):
    """A private subclass, which a traceback shows under the name that a program can catch."""

    _own_name: str

    def __init_subclass__(cls) -> None:
        cls._own_name = cls.__name__
        cls.__name__ = cls.__qualname__ = InvalidArgumentError.__name__

    def __reduce__(self) -> tuple[object, ...]:
        return _remake, (self._own_name, *self.args), self.__dict__


def _remake(name: str, *args: object) -> object:
    return globals()[name](*args)


class _BadIndexError(_InvalidArgumentSubclass, IndexError):
    """An index or axis is out of range."""


class _BadTypeError(_InvalidArgumentSubclass, TypeError):
    """A value has the wrong type or dtype. TensorFlow raises either base, so programs catch either."""


# Type checkers cannot read a computed list, and take every name without an underscore.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
