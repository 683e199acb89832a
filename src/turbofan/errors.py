"""Errors whose message is written for the user: the object, the cause and the remedy."""


class TurbofanError(Exception):
    """Shown without a traceback."""

    http_status = 500

    def __init__(self, message: str = "", field: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        """The field of the request that is at fault, so that a form can point at it."""


class Invalid(TurbofanError):
    """The input is wrong in itself."""

    http_status = 400


class Unauthorized(TurbofanError):
    """Who is asking is not known."""

    http_status = 401


class Forbidden(TurbofanError):
    """The user may not do this."""

    http_status = 403


class NotFound(TurbofanError):
    """The thing that was named does not exist."""

    http_status = 404


class Conflict(TurbofanError):
    """The request clashes with the present state."""

    http_status = 409


class Stale(TurbofanError):
    """The attempt that sent a message has ended or been replaced."""

    http_status = 409


class Unavailable(TurbofanError):
    """The scheduler, a worker or the store cannot be reached, or cannot write."""

    http_status = 503
