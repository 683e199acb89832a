"""Airflow 2's Variables, and its default Connections while a file loads."""

import functools
from typing import Any

from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError, ErrorType

from turbofan.bridge.patches.airflow2 import dialect
from turbofan.protocol.default_connections import default_connection


class VariableNotFound(AirflowRuntimeError, KeyError):
    """The SDK itself catches the first of these, to give a default."""

    __str__ = Exception.__str__


def raising_key_error(get: Any) -> Any:
    @functools.wraps(get)
    def get_variable(*args: Any, **kwargs: Any) -> Any:
        try:
            return get(*args, **kwargs)
        except AirflowRuntimeError as error:
            if error.error.error == ErrorType.VARIABLE_NOT_FOUND and dialect.may_be_old():
                raise VariableNotFound(error.error) from None
            raise

    return get_variable


def needing_a_default(get: Any) -> Any:
    """Without a default, Airflow 3's `var.value.get` renders a missing Variable as "NOTSET"."""

    @functools.wraps(get)
    def get_or_raise(self: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not dialect.is_old():
            return get(self, key, *args, **kwargs)
        return self.__getattr__(key)

    return get_or_raise


def storing_text(set_variable: Any) -> Any:
    """Airflow 2 stores `str(value)`, where Airflow 3 refuses a number or a date."""

    @functools.wraps(set_variable)
    def set_as_text(
        key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        is_text = not serialize_json and dialect.is_old()
        set_variable(key, str(value) if is_text else value, description, serialize_json)

    return staticmethod(set_as_text)


def updating_only_what_exists(update: Any) -> Any:
    @functools.wraps(update)
    def update_existing(key: str, *args: Any, **kwargs: Any) -> None:
        from airflow.sdk import Variable

        if dialect.is_old():
            Variable.get(key)
        update(key, *args, **kwargs)

    return staticmethod(update_existing)


def with_defaults(get: Any) -> Any:
    """The scheduler gives these to tasks and triggers, but cannot know the dialect of a parse."""

    @functools.wraps(get)
    def get_connection(conn_id: str) -> Any:
        from airflow.sdk import Connection

        try:
            return get(conn_id)
        except AirflowNotFoundException:
            if dialect.is_old() and (fields := default_connection(conn_id, dialect.CONFIG)):
                return Connection(**fields)
            raise

    return get_connection
