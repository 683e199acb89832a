"""Adds the web UI to the API's application."""

from fastapi import FastAPI


def install(app: FastAPI) -> None:
    """Call it last: the UI takes every path that the API has not."""
