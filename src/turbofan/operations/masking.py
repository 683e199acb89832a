"""What a user may see of the data that runs and tasks have stored.

Pages mask it for everyone. The API gives an admin's program the real values, which it may need.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from turbofan.core.spec import ParamSpec
from turbofan.masking import finding
from turbofan.masking.masker import Masker
from turbofan.masking.names import MASK, Sensitive
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.store.access.users import Role
from turbofan.store.dags.specs import load_params
from turbofan.store.queries.dags import DAGS, VersionRecord
from turbofan.store.queries.runs import RUNS, RunRecord
from turbofan.store.secrets import carried


def masker_of(backend: Backend, run_pks: Iterable[int] = ()) -> Masker:
    """Knows the store's secrets, and those that were given to these runs or travelled in them.

    With no runs it is for the data of assets, and knows all that tasks have put there.
    """
    masker = backend.secrets.masker()
    if run_pks := list(set(run_pks)):
        with backend.read() as connection:
            masker.learn(carried.of_runs(connection, backend.database.cipher, *run_pks))
            runs = RUNS.where(id=run_pks).fetch(connection)
        for run in runs:
            masker.learn(finding.in_params(masker.sensitive, _params(backend, run), run.conf))
    else:
        masker.learn(backend.secrets.left_by_tasks())
    return masker


class Visible:
    """The data of some runs, as one user may see it."""

    def __init__(self, actor: Actor, run_pks: Iterable[int] = ()) -> None:
        self._backend = actor.backend
        self._run_pks = list(run_pks)
        self.is_unmasked = actor.face != "ui" and actor.role.includes(Role.ADMIN)

    def value(self, value: Any, name: str | None = None) -> Any:
        if self.is_unmasked or value in (None, {}):
            return value
        return self._masker.value(value, name)

    def conf(self, conf: dict[str, Any], params: Mapping[str, ParamSpec]) -> dict[str, Any]:
        if self.is_unmasked or not conf:
            return conf
        secret = {name: MASK for name in conf if name in params and finding.is_secret(params[name])}
        self._masker.learn(finding.in_params(self._masker.sensitive, params, conf))
        shown: dict[str, Any] = self._masker.value(conf | secret)
        return shown

    def code(self, code: str, version: VersionRecord) -> str:
        """A DAG file may spell out a URL's password, or a secret default of any of its DAGs."""
        if self.is_unmasked:
            return code
        backend, source = self._backend, version.source
        with backend.read() as connection:
            dags = DAGS.where(bundle_name=source.bundle_name, file=source.file)
            of_file = load_params(connection, {version.id, *dags.column(connection, "version_id")})
        masker = Masker(Sensitive(()))
        for params in of_file:
            masker.learn(finding.in_params(backend.sensitive, params, {}))
        return masker.text(code)

    def conf_of(self, run: RunRecord) -> dict[str, Any]:
        return self.conf(run.conf, _params(self._backend, run))

    @cached_property
    def _masker(self) -> Masker:
        return masker_of(self._backend, self._run_pks)


def _params(backend: Backend, run: RunRecord) -> Mapping[str, ParamSpec]:
    return {} if run.version_id is None else backend.definition(run.version_id).spec.params
