"""Keeps the keys of a server or a worker from the tasks that run under the same user.

Tasks get an environment without the keys. But the system also shows each process's first
environment to its user, and lets that user read its memory.
"""

import ctypes
import os
import re
import sys

SERVER_KEY = re.compile(
    r"TURBOFAN_\w*(DATABASE_URL|BROKER_URL|PASSWORD|TOKEN|KEY|SECRET)\w*"
    r"|AIRFLOW__(CORE__FERNET_KEY|(CORE|DATABASE)__SQL_ALCHEMY_CONN|(API|WEBSERVER)__SECRET_KEY"
    r"|API_AUTH__JWT_\w+|CELERY__(BROKER_URL|RESULT_BACKEND)"
    r"|CELERY_BROKER_TRANSPORT_OPTIONS__)\w*"
)

_PR_SET_DUMPABLE = 4


def conceal_keys() -> None:
    """`os.environ` keeps the keys, and programs that this process starts still inherit them."""
    # A command that a task runs has no more than the task has, and must show its marks.
    if "TURBOFAN_ZYGOTE_ID" in os.environ:
        return
    libc = ctypes.CDLL(None)
    if sys.platform == "linux":
        libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    # That does not stop root, so each key also moves out of the first environment.
    libc.getenv.restype = ctypes.c_void_p
    for name, value in os.environb.items():
        if SERVER_KEY.fullmatch(os.fsdecode(name)):
            first = libc.getenv(name)
            os.putenv(name, value)
            if libc.getenv(name) != first:
                ctypes.memset(first, ord("*"), len(value))
