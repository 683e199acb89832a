"""What a user can do and see, written once. `api`, `web` and `cli` only present it.

A face reads through a `Backend`, and makes changes as an `Actor`: a user, with a role, on that
face. Each operation holds its own defaults and says which role it needs. Every change leaves
through `Actor.send` or `Actor.write`, so what must hold for all changes is written there.

Import the module that you need. This file imports none of them, so that a command starts fast.
"""
