"""`turbofan rotate-fernet-key`."""

from turbofan.cli import store
from turbofan.cli.output import plural, say


def rotate_fernet_key() -> None:
    """Encrypt the store's secrets again, with the first key of TURBOFAN_FERNET_KEY=new,old."""
    from turbofan.operations.secrets import rotate_key

    count = rotate_key(store.actor())
    say(f"Encrypted {plural(count, 'value')} with the new key. The old key can be removed now.")
