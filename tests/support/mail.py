"""A mail server on loopback."""

from contextlib import contextmanager

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from tests.support.waiting import free_port


class Mailbox(Message):
    def __init__(self):
        super().__init__()
        self.messages = []
        self.port = free_port()
        self.settings = {
            "AIRFLOW__SMTP__SMTP_HOST": "127.0.0.1",
            "AIRFLOW__SMTP__SMTP_PORT": str(self.port),
            "AIRFLOW__SMTP__SMTP_STARTTLS": "False",
        }

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    def handle_message(self, message):
        self.messages.append(message)

    def sent_to(self, address):
        return [message for message in self.messages if message["To"] == address]


@contextmanager
def mail_server():
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, ready_timeout=60)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()
