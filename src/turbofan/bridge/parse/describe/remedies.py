"""What to do about the errors that DAG files most often raise while they load."""

import re
import sys
import traceback

from turbofan.bridge.patches.airflow2.table import LAST_RELEASES

DATABASE = (
    "Direct use of Airflow's database is not supported. "
    "Use the task context, the Task SDK or the REST API."
)

# These providers' names have two parts.
_PROVIDER_FAMILIES = {"apache", "atlassian", "cncf", "common", "dbt", "microsoft"}

_PACKAGES = {
    "bs4": "beautifulsoup4",
    "cosmos": "astronomer-cosmos",
    "cv2": "opencv-python",
    "dagfactory": "dag-factory",
    "dotenv": "python-dotenv",
    "PIL": "pillow",
    "psycopg2": "psycopg2-binary",
    "sklearn": "scikit-learn",
}

_SQL_OPERATOR = (
    "Its successor is SQLExecuteQueryOperator from airflow.providers.common.sql.operators.sql, "
    "with conn_id=."
)

_BY_TEXT = {
    r"Metadatabase|Database access is disabled|Direct database access|airflow-db-not": DATABASE,
    r"airflow\.operators\.subdag": "SubDAGs are gone since Airflow 3. Use a TaskGroup.",
    r"\b(Postgres|MySql|Sqlite|MsSql|Oracle|Snowflake|Jdbc|Trino)Operator\b": _SQL_OPERATOR,
    r"providers\.(postgres|mysql|sqlite|mssql|jdbc|trino)\.operators'": _SQL_OPERATOR,
    r"operators\.(postgres|mysql|sqlite|mssql|jdbc|oracle)_operator'": _SQL_OPERATOR,
    r"VARIABLE_NOT_FOUND": "Create it with `turbofan variables set`, or give a default.",
    r"The conn_id .* isn't defined": "Create it with `turbofan connections add`.",
    r"has already been added to the D": "Give each task and task group an id of its own.",
    r"in an expanded task group|Nested Mapped": (
        "Mapping inside a mapped task group is not supported. Use .stream() for the inner one."
    ),
    r"^InvalidTimezone": "Use an IANA name, such as Europe/Paris.",
    r"Exactly 5, 6 or 7 columns|is not acceptable": "Correct the cron expression in `schedule`.",
}


def for_error(error: BaseException) -> str | None:
    cause = error.__cause__ if isinstance(error, ImportError) else None
    missing = cause if isinstance(cause, ModuleNotFoundError) else error
    text = f"{type(error).__name__}: {error}"
    known = (remedy for pattern, remedy in _BY_TEXT.items() if re.search(pattern, text))
    if advice := [each for each in (_for_removed(error), next(known, None)) if each]:
        return " ".join(advice)
    if isinstance(missing, ModuleNotFoundError) and missing.name:
        return _for_missing_module(missing.name, error)
    if isinstance(error, FileNotFoundError) and not str(error.filename).startswith("/"):
        return "A relative path starts at the working folder. Build it from __file__ instead."
    return None


def _for_removed(error: BaseException) -> str | None:
    text = str(error)
    if refused := re.match(r"Invalid arguments were passed to (\w+)", text):
        missing = [f"{refused[1]}({name}" for name in re.findall(r"'(\w+)':", text)]
    elif isinstance(error, ImportError | AttributeError) and "'airflow." in text:
        # `from a.b import c` names the module and the missing part apart.
        names = re.findall(r"'([\w.]+)'", text)
        missing = [*names, ".".join(reversed(names))]
    else:
        return None
    for release, pattern in LAST_RELEASES.items():
        if any(re.search(rf"\b({pattern})$", name) for name in missing):
            return (
                "The provider has removed it. The last release that has it: "
                f"pip install apache-airflow-providers-{release}."
            )
    return None


def _for_missing_module(name: str, error: BaseException) -> str:
    parts = name.split(".")
    if parts[:2] == ["airflow", "providers"] and len(parts) > 2:
        size = 2 if parts[2] in _PROVIDER_FAMILIES else 1
        provider = _imported_name(name, error).split(".")[2 : 2 + size]
        package = "-".join(["apache-airflow-providers", *provider])
        if len(parts) <= 2 + size:
            return f"Install the provider: pip install {package}"
        return f"The installed release of {package} has no such module; see its changelog."
    if parts[0] == "airflow":
        return "Airflow 3 has no such module; import the name from its provider or airflow.sdk."
    if len(parts) > 1 and parts[0] in sys.modules:
        return "Check the module's name, or install the package that has it."
    return (
        f"Install it (pip install {_PACKAGES.get(name, name)}) "
        "or, if it is your own module, put it in the DAG folder."
    )


def _imported_name(missing: str, error: BaseException) -> str:
    """Python names only the first part that is missing, which may be a provider's family."""
    lines = [frame.line or "" for frame in traceback.extract_tb(error.__traceback__)]
    match = re.search(rf"{re.escape(missing)}\.[\w.]+", "\n".join([str(error), *reversed(lines)]))
    return match[0] if match else missing
