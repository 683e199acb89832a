"""Who may sign in, their sessions and tokens, and the audit log."""
