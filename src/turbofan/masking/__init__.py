"""Keeping secrets from the people who watch, while tasks get the real values.

A secret is recognised in one of two ways. Its place gives it away: a sensitive name (`names`), or
the password's position in a URL (`places`). Or it is known, because a task or the store has held
it, and then a `Masker` finds it anywhere, in each of its `spellings`.

Logs and rendered fields are masked before they are stored. XComs, confs and other data must stay
whole, so they are masked when they are shown. For that, the worker tells the scheduler which known
secrets are in the data that a task stores. The scheduler keeps those with the run, encrypted, and
hands them to the maskers of the tasks that read the data. Pages and the API mask with them too.
"""
