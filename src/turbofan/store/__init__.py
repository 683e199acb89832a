"""Tables, migrations and every query, on SQLite and PostgreSQL."""
