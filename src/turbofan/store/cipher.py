"""Encryption of the secrets in the store."""

from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings

KEY_FILE = "fernet.key"


class Cipher:
    def __init__(self, keys: str) -> None:
        """Take Fernet keys, separated by commas. The first one encrypts."""
        from cryptography.fernet import Fernet, MultiFernet

        try:
            self._fernet = MultiFernet([Fernet(key.strip()) for key in keys.split(",")])
        except ValueError:
            raise Invalid("The encryption key must be 32 bytes in URL-safe base64.") from None

    @classmethod
    def load(cls, settings: Settings) -> "Cipher":
        from cryptography.fernet import Fernet

        configured = settings.environ.get("TURBOFAN_FERNET_KEY")
        return cls(
            configured or settings.home.secret(KEY_FILE, lambda: Fernet.generate_key().decode())
        )

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token).decode()
        except InvalidToken:
            raise Unavailable(
                "A stored secret was encrypted with another key. Set TURBOFAN_FERNET_KEY to the "
                f"key that the store was written with, or restore {KEY_FILE} in the home."
            ) from None
