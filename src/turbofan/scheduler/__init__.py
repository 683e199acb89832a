"""The loop around the core: recover, take messages, commit, act."""
