"""What is checked before a store is used. Each table has one row."""

from sqlalchemy import Column, Table, Text

from turbofan.store.tables.base import metadata

# Alembic's version table. Under its usual name, Airflow's database would pass for one of ours.
schema_version = Table("schema_version", metadata, Column("version_num", Text, primary_key=True))

# A text encrypted with the store's key, which shows whether a process has that key.
key_proof = Table("key_proof", metadata, Column("token", Text, primary_key=True))
