"""A process that finds out whether e-mail about a failed task could be sent. It sends none."""

import smtplib
import socket
import ssl
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe

import msgspec
from airflow.sdk import Connection
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowNotFoundException

from turbofan.bridge import sdk
from turbofan.bridge.patches import mail
from turbofan.bridge.patches.airflow2.dialect import CONFIG

TIMEOUT_S = 10


def main(sock: socket.socket) -> None:
    found = [("e-mail", problem)] if (problem := _problem()) else []
    with Pipe(sock.detach()) as pipe:
        pipe.send_bytes(msgspec.msgpack.encode(found))


def _problem() -> str | None:
    backend = conf.get("email", "email_backend")
    way = f"the Connection {mail.SMTP_CONNECTION!r}"
    try:
        if backend != sdk.default_email_backend:
            way = f"[email] email_backend {backend!r}"
            conf.getimport("email", "email_backend")
        elif mail.has_smtp_connection():
            from airflow.providers.smtp.hooks.smtp import SmtpHook

            with SmtpHook(mail.SMTP_CONNECTION):
                pass
        elif CONFIG.get("smtp", "smtp_host") or CONFIG.get("smtp", "smtp_port"):
            host, port = conf.get("smtp", "smtp_host"), conf.getint("smtp", "smtp_port")
            way = f"the server in [smtp], {host}:{port}"
            _log_in(str(host), port)
        else:
            return (
                "No mail server is set, so it is lost unless this machine runs one. Set [smtp] "
                f"smtp_host, or add the Connection {mail.SMTP_CONNECTION!r}."
            )
    except Exception as error:
        return f"It cannot be sent through {way}: {type(error).__name__}: {error}"
    return None


def _log_in(host: str, port: int) -> None:
    """The steps of `send_email()`, up to the message."""
    verifies = conf.get("email", "ssl_context", fallback="default") == "default"
    context = ssl.create_default_context() if verifies else None
    with (
        smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_S, context=context)
        if conf.getboolean("smtp", "smtp_ssl")
        else smtplib.SMTP(host, port, timeout=TIMEOUT_S)
    ) as server:
        if conf.getboolean("smtp", "smtp_starttls"):
            server.starttls(context=context)
        with suppress(AirflowNotFoundException):
            account = Connection.get(str(conf.get("email", "email_conn_id")))
            if account.login and account.password:
                server.login(account.login, account.password)
