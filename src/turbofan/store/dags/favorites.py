"""Each user's favourite DAGs."""

from sqlalchemy import Connection

from turbofan.store.tables.dags import dag_favorites


def put(connection: Connection, user_name: str, dag_id: str, is_favorite: bool) -> bool:
    """Returns whether it was a favourite before."""
    own = (dag_favorites.c.user_name == user_name) & (dag_favorites.c.dag_id == dag_id)
    was = connection.execute(dag_favorites.delete().where(own)).rowcount > 0
    if is_favorite:
        connection.execute(dag_favorites.insert().values(user_name=user_name, dag_id=dag_id))
    return was
