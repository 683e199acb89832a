"""What Turbofan assumes about Airflow's private parts. A check fails under the name that moved."""

import ast
import inspect
import os
import pkgutil
import re
import sys
from importlib import _bootstrap
from pathlib import Path

import pytest

import turbofan
from turbofan.bridge import sdk
from turbofan.masking.names import Sensitive
from turbofan.protocol import control

BASES = "airflow.sdk.bases"
DEFINITIONS = "airflow.sdk.definitions"
EXECUTION = "airflow.sdk.execution_time"
RUNNER = f"{EXECUTION}.task_runner"


def find(name):
    """By a key of `sdk.PATHS`, which attributes may follow, or by a whole path."""
    head, dot, rest = name.partition(".")
    return pkgutil.resolve_name(name if ":" in name else sdk.PATHS[head] + dot + rest)


def exists(thing):
    pass


def takes(*expected):
    """A final `...` allows further parameters."""

    def check(thing):
        parameters = list(inspect.signature(thing).parameters)
        if expected[-1:] == (...,):
            parameters[len(expected) - 1 :] = [...]
        assert parameters == list(expected)

    return check


def mentions(text):
    def check(thing):
        assert text in inspect.getsource(thing)

    return check


def uses(*expected, adjacent=False):
    """Its code refers to these names, in this order."""

    def check(function):
        names = inspect.unwrap(function).__code__.co_names
        places = [names.index(name) for name in expected]
        assert places == sorted(places)
        assert not adjacent or places[-1] - places[0] == len(places) - 1

    return check


def satisfies(predicate):
    def check(thing):
        assert predicate(thing)

    return check


def equals(expected):
    return satisfies(lambda thing: thing == expected)


def has_the_attributes_that_we_read(operator_class):
    with pytest.warns(UserWarning, match="SLA"):
        operator = operator_class(task_id="t", default_args={"sla": 1}, pre_execute=print)
    assert sdk.init_arguments(operator)["sla"] == 1
    assert sdk.execute_hooks(operator) == (print, None)
    assert sdk.can_skip_downstream(operator) is False


def has_the_requests_that_the_worker_singles_out(union):
    known = {model.__name__ for model in union.__origin__.__args__}
    ours = {
        "MaskSecret",
        "ResendLoggingFD",
        "GetVariable",
        "GetConnection",
        "CreateHITLDetailPayload",
    }
    assert ours | control.ENDINGS | control.UNANSWERED <= known


def keeps_the_escaped_secrets_as_patterns(masker_class):
    masker = masker_class()
    masker.add_mask("a.b*c d")
    assert masker.patterns == {re.escape("a.b*c d")}


CHECKS = [
    *((name, exists) for name in sdk.PATHS),
    # Declaring DAGs
    ("DagContext.autoregistered_dags", exists),
    ("DagContext.current_autoregister_module_name", exists),
    ("ResolveMixin.resolve", takes("self", "context")),
    ("TaskDecorator._validate_arg_names", takes("self", "func", "kwargs")),
    ("parsing_context", takes("dag_id", "task_id")),
    ("parsing_context", mentions(sdk.PARSING_CONTEXT_PREFIX)),
    (f"{BASES}.decorator:DecoratedOperator.__init__.__wrapped__", exists),
    (f"{BASES}.decorator:KeywordParameters.determine", exists),
    (f"{BASES}.decorator:get_unique_task_id", takes("task_id", "dag", "task_group")),
    (f"{BASES}.operator:BaseOperator", has_the_attributes_that_we_read),
    (f"{BASES}.operator:BaseOperator._should_render_native", takes("self", "dag")),
    (
        f"{BASES}.operator:BaseOperator._do_render_template_fields",
        takes("self", "parent", "template_fields", "context", "jinja_env", "seen_oids"),
    ),
    (f"{BASES}.operator:BaseOperatorMeta._apply_defaults", mentions(sdk.FROM_MAPPED_ARGUMENT)),
    (f"{BASES}.operator:ExecutorSafeguard.decorator", mentions("tracker")),
    (f"{BASES}.operator:get_merged_defaults", takes("dag", "task_group", "task_params", ...)),
    (f"{DEFINITIONS}.context:get_parsing_context", uses("AirflowParsingContext")),
    (f"{DEFINITIONS}.decorators.task_group:task_group_sig", exists),
    ("airflow.settings:get_policy_plugin_manager", exists),
    ("remove_task_decorator", takes("python_source", "task_decorator_name")),
    # Timetables
    ("airflow.timetables.events:EventsTimetable", mentions(f'"{sdk.EVENTS_SUMMARY_FIELD}"')),
    ("airflow.timetables.interval:CronDataIntervalTimetable._get_next", exists),
    ("airflow.timetables.interval:CronDataIntervalTimetable._get_prev", exists),
    ("airflow.timetables.trigger:DeltaTriggerTimetable._get_prev", exists),
    # Mapping
    ("ConcatResult", takes("values")),
    ("MapResult", takes("value", "callables")),
    ("ZipResult", takes("values", "fillvalue")),
    ("is_mappable", takes("v")),
    (f"{DEFINITIONS}.mappedoperator:MappedOperator._get_specified_expand_input", exists),
    (f"{DEFINITIONS}.mappedoperator:MappedOperator.partial_kwargs", exists),
    (f"{DEFINITIONS}.mappedoperator:OperatorPartial.__del__", mentions("_expand_called")),
    (f"{DEFINITIONS}.mappedoperator:validate_mapping_kwargs", takes("op", "func", "value")),
    (f"{DEFINITIONS}.taskgroup:MappedTaskGroup._expand_input", exists),
    (f"{DEFINITIONS}.xcom_arg:PlainXComArg.resolve", takes("self", "context")),
    (f"{DEFINITIONS}.xcom_arg:LazyXComSequence", takes("xcom_arg", "ti")),
    (
        f"{DEFINITIONS}.xcom_arg:LazyXComSequence",
        satisfies(lambda kind: sdk.source_and_reader(kind(xcom_arg=1, ti=2)) == (1, 2)),
    ),
    # Branching
    (f"{BASES}.skipmixin:XCOM_SKIPMIXIN_KEY", equals("skipmixin_key")),
    ("turbofan.bridge.patches.steering:CHOICE_KEY", equals("skipmixin_key")),
    (f"{BASES}.skipmixin:XCOM_SKIPMIXIN_FOLLOWED", equals("followed")),
    (f"{BASES}.skipmixin:XCOM_SKIPMIXIN_SKIPPED", equals("skipped")),
    # The task runner
    ("execute_task", takes("context", "ti", "log")),
    ("get_worker_state_store_backend", takes()),
    ("handle_current_task_failed", takes("ti", "exception", "log", "context")),
    ("handle_trigger_dag_run", takes("drte", "context", "ti", "log")),
    ("make_task_span", takes("msg")),
    ("prepare_task", takes("ti", "log", "context")),
    ("prepare_task", mentions("prepare_for_execution")),
    ("push_xcom_if_needed", takes("result", "ti", "log")),
    ("push_xcom_if_needed", uses("is_mapped", "_xcom_push")),
    ("register_allowed_classes", takes("dag", "log")),
    ("run_execute_callable", takes("context", "execute", "task")),
    ("run_execute_callable", mentions("task.execution_timeout.total_seconds()")),
    ("execute_task", mentions("_run_execute_callable(context, execute, task)")),
    ("run_task_and_map_outcome", takes("ti", "context", "log")),
    ("run_task_and_map_outcome", uses("SIGTERM", "_prepare", "_execute_task")),
    (
        "run_task_and_map_outcome",
        uses("_push_xcom_if_needed", "_handle_current_task_success", adjacent=True),
    ),
    ("send_error_email", takes("task", "ti", "context", "error", "log")),
    ("xcom_push", takes("ti", "key", "value", "mapped_length")),
    ("TIRunContext", satisfies(lambda m: m.model_fields["dag_run"].annotation is sdk.DagRun)),
    (f"{RUNNER}:run", takes("ti", "context", "log")),
    (f"{RUNNER}:run", mentions("state, msg, error = _run_task_and_map_outcome(")),
    (f"{RUNNER}:run", mentions("msg, state, error = _handle_handler_failure(")),
    (f"{RUNNER}:finalize", takes("ti", "state", "context", "log", "error")),
    (f"{RUNNER}:flush_spans", takes()),
    (f"{RUNNER}:get_hostname", takes()),
    (f"{RUNNER}:context_to_airflow_vars", exists),
    (f"{RUNNER}:_handle_current_task_success", mentions("_clear_backend_only")),
    (f"{RUNNER}:_serialize_rendered_fields", uses("TypeAdapter")),
    (f"{RUNNER}:RuntimeTaskInstance.get_template_context", exists),
    (f"{RUNNER}:RuntimeTaskInstance.render_templates", takes("self", "context", ...)),
    (f"{RUNNER}:RuntimeTaskInstance.xcom_push", uses("_xcom_push")),
    (
        f"{RUNNER}:RuntimeTaskInstance.__private_attributes__",
        satisfies(lambda names: sdk.RUN_CONTEXT_ARGUMENT in names),
    ),
    (f"{DEFINITIONS}._internal.contextmanager:_get_current_context", uses("_CURRENT_CONTEXT")),
    (f"{EXECUTION}.context:set_current_context", takes("context")),
    (f"{EXECUTION}.context:set_current_context", uses("_CURRENT_CONTEXT")),
    (f"{EXECUTION}.xcom:XCom.set", satisfies(callable)),
    # Values
    ("show_template_field", takes("template_field", "name")),
    ("is_allowed_class", takes("classname")),
    ("is_allowed_class", uses("_match_glob", "_match_regexp")),
    ("matches_allowed_glob", takes("classname")),
    ("allowed_expressions", takes()),
    ("registered_classes", satisfies(lambda names: "builtins.tuple" in names)),
    ("airflow.sdk.serde:deserialize", takes("o", "full", "type_hint")),
    (
        f"{RUNNER}:RuntimeTaskInstance.xcom_pull",
        takes(
            *("self", "task_ids", "dag_id", "key", "include_prior_dates"),
            *("map_indexes", "default", "run_id"),
        ),
    ),
    # The supervisor's protocol
    ("RequestFrame.__struct_fields__", equals(("id", "body", "context_carrier"))),
    ("ResponseFrame.__struct_fields__", equals(("id", "body", "error"))),
    ("new_encoder", takes()),
    (f"{EXECUTION}.comms:ToSupervisor", has_the_requests_that_the_worker_singles_out),
    (f"{EXECUTION}.supervisor:block_orm_access", takes()),
    (f"{RUNNER}:reinit_supervisor_comms", mentions(sdk.SUPERVISOR_SOCKET_VARIABLE)),
    ("airflow.settings:initialize", mentions(sdk.WITHOUT_DATABASE_VARIABLE)),
    # Secrets and logs
    ("redact", takes("value", "name", "max_depth", ...)),
    ("redact_jwt", takes("logger", "method_name", "event_dict")),
    ("secrets_masker", takes()),
    ("airflow.sdk._shared.secrets_masker:SecretsMasker", keeps_the_escaped_secrets_as_patterns),
    (
        "airflow.sdk._shared.secrets_masker:DEFAULT_SENSITIVE_FIELDS",
        satisfies(lambda names: all(map(Sensitive().matches, names))),
    ),
    (
        "airflow.sdk._shared.logging.structlog:make_filtering_logger",
        mentions(sdk.LOG_LEVEL_ARGUMENT),
    ),
    ("airflow.sdk.configuration:ensure_secrets_loaded", uses("_secrets_backend_cache")),
    *(
        (f"{EXECUTION}.context:{name}", mentions("supervisor import ensure_secrets_backend_loaded"))
        for name in ("_get_variable", "_get_connection")
    ),
    # Plugins, triggers and bundles
    ("entry_points_with_dist", takes("group")),
    ("get_plugins", takes()),
    ("get_stats_backend", takes()),
    ("import_string", takes("dotted_path")),
    ("airflow.triggers.base:BaseTaskEndEvent", satisfies(callable)),
    ("airflow.dag_processing.bundles.base:unpack_bundle_version", satisfies(callable)),
    ("airflow.providers.git.bundles.git:GitDagBundle.__init__", mentions('"tracking_repo"')),
    # The standard provider
    ("BasePythonVirtualenvOperator", takes("python_callable", ...)),
    ("BasePythonVirtualenvOperator", mentions(sdk.SUPERVISOR_SOCKET_VARIABLE)),
    ("PythonDecoratedOperator", takes("python_callable", ...)),
]


@pytest.mark.parametrize(("name", "check"), CHECKS, ids=[name for name, _ in CHECKS])
def test_airflow_is_as_we_assume(name, check):
    check(find(name))


def test_everything_that_is_patched_exists():
    from turbofan.bridge.patches.table import PATCHES

    # These providers are too large to install for the tests.
    for path in PATCHES:
        if not re.match(r"airflow\.providers\.(cncf|docker|google|openlineage)\.", path):
            find(path)


def test_pythons_private_names_are_as_we_assume():
    uses("_load_unlocked")(_bootstrap._find_and_load_unlocked)
    assert os.environ._data == dict(os.environb)


PRIVATE_TEXT = re.compile(r"airflow[\w.]*[.:]_[^_].*|_+(AIRFLOW|airflow)_\w+")


def private_names_in(source):
    """Private imports from Airflow, and private attributes of anything that is not plainly ours."""
    tree = ast.parse(source)
    own = {"self", "cls", "super()", "_bootstrap", *sys.stdlib_module_names}
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=module, names=names):
                paths = [f"{module}.{alias.name}" for alias in names]
                yield from filter(PRIVATE_TEXT.fullmatch, paths)
            case ast.alias(name=str(text)) | ast.Constant(value=str(text)):
                yield from filter(PRIVATE_TEXT.fullmatch, [text])
            case ast.keyword(arg=str(name)) if name.startswith("_"):
                yield name
            case ast.Attribute(value=owner, attr=name) if re.match("_[^_]", name):
                if name in ("_fields", "_mapping"):  # public, of named tuples and database rows
                    continue
                path = ast.unparse(owner)
                if path not in own and path.partition(".")[0] not in sys.stdlib_module_names:
                    yield f"{path}.{name}"


@pytest.mark.parametrize(
    "source",
    [
        "from airflow.sdk._shared.secrets_masker import redact",
        "from airflow.sdk.plugins_manager import _get_plugins",
        "import airflow.timetables._cron",
        "patch('airflow.sdk.execution_time.task_runner:_prepare')",
        "self.ti._ti_context_from_server",
        "make(_airflow_from_mapped=True)",
    ],
)
def test_each_way_to_spell_a_private_name_is_found(source):
    assert list(private_names_in(source))


def test_no_other_module_uses_a_private_name():
    root = Path(turbofan.__file__).parent
    found = {
        f"{path.relative_to(root)}: {name}"
        for package in ("bridge", "stream")
        for path in (root / package).rglob("*.py")
        if path != Path(sdk.__file__)
        for name in private_names_in(path.read_text())
    }
    assert not found, "Add these to bridge/sdk.py, and take them from there."
