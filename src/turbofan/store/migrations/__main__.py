"""Drafts a migration from the difference between the earlier ones and `store.tables`."""

import sys
from typing import Any, Literal

import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from turbofan.store import schema
from turbofan.store.tables import metadata
from turbofan.store.tables.identity import schema_version

TEMPLATE = '''"""{message}"""

import sqlalchemy as sa
from alembic import op

revision = "{revision}"
down_revision = {previous!r}


def upgrade() -> None:
{steps}
'''


def _render(kind: str, item: Any, _context: Any) -> str | Literal[False]:
    # A migration names plain types, so that it stays true when ours change.
    if kind == "type" and isinstance(item, sa.TypeDecorator):
        return f"sa.{item.impl!r}"
    return False


def main(message: str) -> None:
    with sa.create_engine("sqlite://").begin() as connection:
        config = schema.alembic_config(connection)
        previous = ScriptDirectory.from_config(config).get_current_head()
        command.upgrade(config, "head")
        context = MigrationContext.configure(
            connection, opts={"version_table": schema_version.name}
        )
        changes = produce_migrations(context, metadata).upgrade_ops
    if changes is None or changes.is_empty():
        sys.exit("The migrations already give the tables in store.tables.")
    lines = render_python_code(changes, render_item=_render).splitlines()
    revision = f"{int(previous or 0) + 1:04}"
    file = schema.MIGRATIONS / "versions" / f"v{revision}.py"
    steps = "\n".join(line for line in lines if "###" not in line)
    file.write_text(
        TEMPLATE.format(message=message, revision=revision, previous=previous, steps=steps)
    )
    print(f"Wrote {file}. Read it, format it, and set store.schema.VERSION to {revision!r}.")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
