"""The reasons why a parse can serve only one task, in the words that its start-up line uses."""

from typing import NamedTuple


class Hazard(NamedTuple):
    deed: str
    is_input: bool = True
    """What the file learnt this way may change its DAGs, and cannot be checked."""


CHANCE = Hazard("draws on chance", is_input=False)
WRITING = Hazard("changes a file", is_input=False)
NETWORK = Hazard("uses the network")
SECRETS_BACKEND = Hazard("asks a secrets backend")
_SUBPROCESS = Hazard("runs a subprocess")
_MACHINE = Hazard("asks for the machine's state")
_OWN_PROCESS = Hazard("depends on the process that parses it", is_input=False)

_BY_EVENT = {
    "turbofan.parsing_context": Hazard("calls get_parsing_context()"),
    "turbofan.request": Hazard("sets or deletes a Variable", is_input=False),
    **dict.fromkeys(("os.urandom", "os.getrandom", "random.seed"), CHANCE),
    **dict.fromkeys(("os.getpid", "os.getppid", "os.register_at_fork"), _OWN_PROCESS),
    **dict.fromkeys(("os.statvfs", "os.fstatvfs", "os.getloadavg"), _MACHINE),
    **dict.fromkeys(("os.system", "os.posix_spawn", "os.fork", "os.forkpty"), _SUBPROCESS),
    **dict.fromkeys(("os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink"), WRITING),
    **dict.fromkeys(("os.truncate", "os.utime", "os.chmod", "os.chown"), WRITING),
}
_BY_MODULE = {
    **dict.fromkeys(("socket", "http", "urllib", "ftplib", "smtplib", "imaplib"), NETWORK),
    **dict.fromkeys(("subprocess", "_posixsubprocess"), _SUBPROCESS),
    "ctypes": Hazard("calls native code through ctypes"),
    **dict.fromkeys(("shutil", "tempfile"), WRITING),
    "sqlite3": Hazard("opens a SQLite database"),
}


def of_event(event: str) -> Hazard:
    """An event that is not known to be harmless is a hazard, whether or not it is named here."""
    known = _BY_EVENT.get(event) or _BY_MODULE.get(event.partition(".")[0])
    return known or Hazard(f"calls {event.removesuffix('.__new__')}")


def of_native_code(package: str) -> Hazard:
    if package == "numpy.random":
        return Hazard("uses numpy.random", is_input=False)
    return Hazard(f"calls native code of {package}")
