"""Runs `turbofan` commands inside the test's process, which spares each an interpreter's start."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from turbofan import cli
from turbofan.cli import store


@dataclass
class Result:
    status: int
    out: str
    err: str


class Commands:
    """Not for the commands that start a zygote, since those take over the signals."""

    def __init__(self, product):
        self.product = product

    def attempt(self, *args, input="", env=None):
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.product.env | (env or {}), clear=True),
            mock.patch.object(sys, "argv", ["turbofan", *map(str, args)]),
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(input.encode()))),
            mock.patch.object(store, "database", lambda: self.product.database),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as ending,
        ):
            store.settings.cache_clear()
            cli.main()
        return Result(ending.value.code, out.getvalue(), err.getvalue())

    def __call__(self, *args, **options):
        result = self.attempt(*args, **options)
        assert result.status == 0, result.err
        return result.out

    def json(self, *args, **options):
        return json.loads(self(*args, "-o", "json", **options))

    def refusal(self, *args, **options):
        result = self.attempt(*args, **options)
        assert result.status == 2, result
        return result.err
