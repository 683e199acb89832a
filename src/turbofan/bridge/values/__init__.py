"""Values on their way between tasks, as JSON from which they come back equal and of their type.

Plain JSON stays as it is. Anything else goes in Airflow's envelope, a dict with `__classname__`,
`__version__` and `__data__`. Airflow's own data loses digits, zones, key types and nested classes,
so each kind of value has an exact `StoredForm` here. What has none is refused when it is sent.
"""
