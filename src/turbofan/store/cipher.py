"""Encryption of the secrets in the store.

The key setting is a list with commas, as in Airflow. The first key encrypts and any of them
decrypts, so a store stays readable while `rotation` moves it from one key to the next.
"""

import hmac

from sqlalchemy import Connection, select

from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings
from turbofan.store.tables.identity import key_proof

KEY_FILE = "fernet.key"
KEY_SETTING = "TURBOFAN_FERNET_KEY"


class Cipher:
    def __init__(self, keys: str) -> None:
        from cryptography.fernet import Fernet, MultiFernet

        self._keys = keys.replace(",", " ").split()
        try:
            self._fernet = MultiFernet([Fernet(key) for key in self._keys])
        except ValueError:
            raise Invalid(
                f"Each encryption key ({KEY_SETTING}, or {KEY_FILE} in the home) must be 32 bytes "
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
            f"Set {KEY_SETTING} to the key that the store is encrypted with. Unless you chose "
            f"one, it is in {KEY_FILE} in the home that first opened the store. To change the "
            "key, set it to 'new,old' and run: turbofan rotate-fernet-key"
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

    @property
    def has_old_keys(self) -> bool:
        return len(set(self._keys)) > 1

    @property
    def key_id(self) -> str:
        """Tells whether two processes encrypt with the same key."""
        return self.derive("key id").hex()[:16]

    def require_current(self, connection: Connection) -> None:
        """For a process that has run for a while, before it writes what others must read."""
        try:
            self.decrypt(connection.execute(select(key_proof.c.token)).scalar_one())
        except Unavailable:
            raise Invalid(
                "The store's key has been rotated since this process started. Start it again with "
                f"the new key in {KEY_SETTING}."
            ) from None

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token).decode()
        except InvalidToken:
            raise Unavailable(
                "A stored secret is damaged, or was encrypted with another key. Add that key to "
                f"{KEY_SETTING} and restart, or set the secret again."
            ) from None

    def rotate(self, token: str) -> str:
        return self.encrypt(self.decrypt(token))

    def derive(self, purpose: str) -> bytes:
        """A secret that is the same on every server of the store, and reveals nothing of it."""
        return hmac.digest(self._keys[0].encode(), purpose.encode(), "sha256")
