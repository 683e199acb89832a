"""Answers to the requests of the Task SDK's supervisor protocol, a module for each subject."""

from turbofan.scheduler.sdk import assets, instances, runs, secrets, streams, xcoms
from turbofan.scheduler.sdk.registry import answer

__all__ = ["answer", "assets", "instances", "runs", "secrets", "streams", "xcoms"]
