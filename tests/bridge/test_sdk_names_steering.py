"""The private names that `bridge.patches.steering` and `sequences` rely on."""

import inspect

from airflow.sdk.bases import skipmixin
from airflow.sdk.definitions import xcom_arg
from airflow.sdk.execution_time import task_runner

from turbofan.bridge.patches.steering import CHOICE_KEY


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_xcom_push_is_how_a_task_instance_pushes():
    assert parameters(task_runner._xcom_push)[:3] == ["ti", "key", "value"]
    assert (
        "_xcom_push" in inspect.unwrap(task_runner.RuntimeTaskInstance.xcom_push).__code__.co_names
    )


def test_push_xcom_if_needed_asks_is_mapped():
    assert parameters(task_runner._push_xcom_if_needed) == ["result", "ti", "log"]
    assert "is_mapped" in inspect.unwrap(task_runner._push_xcom_if_needed).__code__.co_names


def test_skipmixin_key_holds_followed_or_skipped():
    assert skipmixin.XCOM_SKIPMIXIN_KEY == CHOICE_KEY
    assert skipmixin.XCOM_SKIPMIXIN_FOLLOWED == "followed"
    assert skipmixin.XCOM_SKIPMIXIN_SKIPPED == "skipped"


def test_plain_xcom_arg_resolves_to_a_lazy_xcom_sequence():
    assert parameters(xcom_arg.PlainXComArg.resolve) == ["self", "context"]
    assert parameters(xcom_arg.LazyXComSequence) == ["xcom_arg", "ti"]


def test_a_lazy_xcom_sequence_keeps_xcom_arg_and_ti():
    sequence = xcom_arg.LazyXComSequence(xcom_arg="the argument", ti="the instance")
    assert (sequence._xcom_arg, sequence._ti) == ("the argument", "the instance")
