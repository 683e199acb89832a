"""Errors whose message is written for the user: the object, the cause and the remedy."""


class TurbofanError(Exception):
    """Shown without a traceback."""


class Invalid(TurbofanError):
    """The input is wrong in itself."""


class NotFound(TurbofanError):
    """The thing that was named does not exist."""


class Conflict(TurbofanError):
    """The request clashes with the present state."""


class Stale(TurbofanError):
    """The attempt that sent a message has ended or been replaced."""


class Unavailable(TurbofanError):
    """The scheduler, a worker or the store cannot be reached, or cannot write."""
