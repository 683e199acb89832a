"""Encryption of the secrets in the store."""

import hmac

from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings

KEY_FILE = "fernet.key"
KEY_SETTING = "TURBOFAN_FERNET_KEY"


class Cipher:
    def __init__(self, key: str) -> None:
        from cryptography.fernet import Fernet

        self._key = key.strip()
        try:
            self._fernet = Fernet(self._key)
        except ValueError:
            raise Invalid(
                f"The encryption key ({KEY_SETTING}, or {KEY_FILE} in the home) must be 32 bytes "
                "in URL-safe base64."
            ) from None

    @classmethod
    def load(cls, settings: Settings) -> "Cipher":
        """The configured key, or else the home's, which is made if need be."""
        from cryptography.fernet import Fernet

        return cls(
            settings.environ.get(KEY_SETTING)
            or settings.home.secret(KEY_FILE, lambda: Fernet.generate_key().decode())
        )

    @classmethod
    def for_store(cls, settings: Settings, proof: str) -> "Cipher":
        """The key that encrypted `proof`. Any other would write what no other server can read."""
        key_file = settings.home.path / KEY_FILE
        remedy = (
            f"Set {KEY_SETTING} to the key that the store was created with. Unless it was set "
            f"then, it is in {KEY_FILE} in the home that first opened the store."
        )
        if not settings.environ.get(KEY_SETTING) and not key_file.exists():
            raise Invalid(f"The store's secrets are encrypted, and there is no key here. {remedy}")
        cipher = cls.load(settings)
        try:
            cipher.decrypt(proof)
        except Unavailable:
            origin = KEY_SETTING if settings.environ.get(KEY_SETTING) else key_file
            raise Invalid(f"The key in {origin} is not the store's key. {remedy}") from None
        return cipher

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token).decode()
        except InvalidToken:
            raise Unavailable(
                "A stored secret is damaged, or was encrypted with another key. Set it again."
            ) from None

    def derive(self, purpose: str) -> bytes:
        """A secret that is the same on every server of the store, and reveals nothing of it."""
        return hmac.digest(self._key.encode(), purpose.encode(), "sha256")
