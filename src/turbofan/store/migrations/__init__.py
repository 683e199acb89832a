"""The schema's history. `python -m turbofan.store.migrations MESSAGE` drafts the next step."""
