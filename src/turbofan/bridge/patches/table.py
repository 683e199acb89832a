"""Each attribute of Airflow's that Turbofan replaces, with the wrappers that it gets.

A wrapper takes the attribute's present value and returns the new one. Each row lists its wrappers
from the outermost, which a call reaches first, to the innermost, which calls Airflow's own code.
A row takes effect when its module is imported, so it costs nothing until then.

To patch something, write the wrapper in the module for its subject, and add it to the row here.
"""

from turbofan.bridge.patches import (
    allowed_classes,
    callback_failures,
    causes,
    cron,
    dags,
    groups,
    items,
    lineage,
    log_text,
    mail,
    params,
    partitions,
    pulls,
    runner,
    secret_values,
    sensors,
    sequences,
    sources,
    steering,
    stream,
    timeouts,
    timers,
    triggering,
    values,
)
from turbofan.bridge.patches.airflow2 import (
    arguments,
    context,
    dialect,
    gone,
    imports,
    loggers,
    operators,
    queries,
    schedules,
    secrets,
    skips,
    xcoms,
)
from turbofan.bridge.patches.airflow2.table import BIGQUERY_MODULE, DOCKER_OPERATOR, POD_OPERATOR
from turbofan.bridge.patches.hooks import Wrapper, after_import, patch
from turbofan.bridge.sdk import LINEAGE_EVENTS_PATH, PATHS

_BASES = "airflow.sdk.bases"
_DEFINITIONS = "airflow.sdk.definitions"
_EXECUTION = "airflow.sdk.execution_time"
_RUNNER = "airflow.sdk.execution_time.task_runner"
_STANDARD = "airflow.providers.standard"
_EXTERNAL_SENSOR = f"{_STANDARD}.sensors.external_task:ExternalTaskSensor"
_MAPPED = f"{_DEFINITIONS}.mappedoperator:MappedOperator"
_XCOM = "airflow.sdk.execution_time.xcom:XCom"

PATCHES: dict[str, list[Wrapper]] = {
    # Declaring DAGs
    f"{_DEFINITIONS}.dag:DAG.__init__": [
        dags.with_limit_and_origin,
        schedules.noting_defaults,
        arguments.of_dag,
    ],
    f"{_DEFINITIONS}.dag:DAG.__hash__": [dags.by_id],
    f"{_DEFINITIONS}.dag:DAG.add_task": [dags.noting_origin],
    f"{_DEFINITIONS}.taskgroup:TaskGroup.__init__": [groups.with_pool, arguments.of_group],
    f"{_DEFINITIONS}.taskgroup:MappedTaskGroup.__init__": [groups.with_pool, arguments.of_group],
    f"{_DEFINITIONS}.decorators.task_group:task_group_sig": [groups.current_signature],
    f"{_BASES}.operator:BaseOperator.__init__": [
        arguments.of_task,
        operators.keeping_callbacks_as_given,
    ],
    f"{_BASES}.decorator:DecoratedOperator.__init__": [context.allowing_old_parameters],
    **{path: [wrapper] for path, wrapper in arguments.OF_OPERATORS.items()},
    f"{_DEFINITIONS}.mappedoperator:OperatorPartial": [stream.with_stream_methods],
    PATHS["TaskDecorator"]: [stream.with_stream_methods],
    f"{_DEFINITIONS}.decorators.task_group:task_group": [stream.making_streamable_groups],
    f"{_DEFINITIONS}.xcom_arg:XComArg": [stream.with_batch_method],
    f"{_DEFINITIONS}.context:AirflowParsingContext.__new__": [dags.noting_parsing_context],
    PATHS["previous_cron_time"]: [cron.strictly_earlier],
    # A task's context and arguments
    f"{_RUNNER}:RuntimeTaskInstance.get_template_context": [context.with_old_keys],
    f"{_RUNNER}:context_to_airflow_vars": [context.with_execution_date],
    f"{_BASES}.decorator:KeywordParameters.determine": [context.filling_old_parameters],
    f"{_DEFINITIONS}.param:Param.resolve": [params.without_empty_check],
    f"{PATHS['DictOfListsExpandInput']}.resolve": [items.picking],
    f"{PATHS['ListOfDictsExpandInput']}.resolve": [items.picking],
    f"{_DEFINITIONS}.xcom_arg:PlainXComArg.resolve": [
        xcoms.none_for_no_results,
        stream.resolving_shards,
        steering.resolving_group_results,
        items.fetching_one_item,
    ],
    f"{_DEFINITIONS}.xcom_arg:ZipXComArg.resolve": [stream.refusing_gaps],
    f"{_EXECUTION}.lazy_sequence:LazyXComSequence.__iter__": [sequences.in_batches],
    # XComs
    f"{_XCOM}.serialize_value": [stream.writing_results, secret_values.carrying_into_backend],
    f"{_XCOM}.deserialize_value": [stream.reading_results],
    f"{_RUNNER}:RuntimeTaskInstance.xcom_pull": [xcoms.searching_all_tasks, pulls.of_one_run],
    f"{_RUNNER}:RuntimeTaskInstance.axcom_pull": [pulls.on_a_thread],
    PATHS["show_template_field"]: [values.showing_any_value],
    "airflow.sdk.serde:serialize": [values.exactly],
    "airflow.sdk.serde:deserialize": [values.reading_exact_forms],
    PATHS["matches_allowed_glob"]: [allowed_classes.as_globs],
    PATHS["allowed_expressions"]: [allowed_classes.naming_the_setting],
    "airflow.providers.common.io.xcom.backend:XComObjectStorageBackend": [
        values.refusing_lost_files
    ],
    "airflow.utils.json:XComEncoder": [values.encoding_first],
    "airflow.utils.json:XComDecoder": [values.decoding_last],
    PATHS["xcom_push"]: [steering.reporting_choice, runner.keeping_result],
    # Secrets
    PATHS["masker_redact"]: [secret_values.in_every_spelling],
    PATHS["build_connection_uri"]: [secret_values.masking_host],
    "airflow.sdk.configuration:initialize_secrets_backends": [secret_values.with_servers_backend],
    # Running a task
    PATHS["run_task_and_map_outcome"]: [causes.of_task, runner.sending_result],
    PATHS["handle_handler_failure"]: [causes.of_handler],
    PATHS["prepare_task"]: [runner.announcing_preparation],
    PATHS["execute_task"]: [runner.announcing_execution],
    PATHS["run_execute_callable"]: [runner.passing_result_on, timeouts.enforcing],
    PATHS["push_xcom_if_needed"]: [steering.counting_groups_as_maps, runner.noting_return],
    f"{_RUNNER}:TypeAdapter": [runner.cached],
    "airflow.sdk.configuration:conf.get": [runner.remembering_settings],
    f"{_EXECUTION}.context:OutletEventAccessor.add_partitions": [partitions.refused],
    "structlog.processors:JSONRenderer.__call__": [log_text.accepting_any_text],
    "airflow.sdk.lineage:ProvidersManagerTaskRuntime": [lineage.with_lazy_factories],
    PATHS["stats_timer"]: [timers.unnamed_without_back_end],
    # Callbacks, e-mail and listeners
    PATHS["run_task_callbacks"]: [callback_failures.of_task_callbacks],
    PATHS["send_error_email"]: [callback_failures.of_email, mail.through_smtp_settings],
    PATHS["after_listener_call"]: [callback_failures.of_listeners],
    "airflow.providers.openlineage.plugins.listener:ProcessPoolExecutor": [lineage.on_a_thread],
    LINEAGE_EVENTS_PATH: [lineage.with_consumed_events],
    "airflow.models.dagrun:DagRun.fetch_task_instances": [lineage.fetching_instances],
    # The rest of Airflow 2
    f"{_DEFINITIONS}.dag:DAG": [
        gone.of_dag,
        imports.with_methods(schedules.DagMethods, queries.DagQueries),
    ],
    f"{_DEFINITIONS}.dag:DAG.__setattr__": [schedules.noting_assignments],
    f"{_BASES}.operator:BaseOperator": [
        operators.with_sla,
        imports.with_methods(xcoms.OperatorMethods, gone.OperatorMethods),
    ],
    "airflow.configuration:conf.get": [context.with_old_base_url],
    f"{_BASES}.operator:BaseOperator.log": [loggers.of_python],
    f"{PATHS['LoggingMixin']}.log": [loggers.of_python],
    "airflow.utils.log.logging_mixin:LoggingMixin.log": [loggers.of_python],
    _MAPPED: [operators.with_sla],
    **{f"{_MAPPED}.{name}": [operators.unlisting_callback] for name in operators.CALLBACKS},
    f"{_RUNNER}:RuntimeTaskInstance.xcom_push": [xcoms.ignoring_a_date],
    f"{PATHS['DagRun']}.__str__": [queries.naming_run],
    f"{_RUNNER}:RuntimeTaskInstance": [imports.with_methods(queries.InstanceMethods)],
    PATHS["DagRun"]: [imports.with_methods(queries.RunMethods)],
    f"{PATHS['DagRun']}.__getattr__": [queries.with_run_columns],
    f"{_RUNNER}:RuntimeTaskInstance.__getattr__": [queries.with_instance_columns],
    f"{_RUNNER}:RuntimeTaskInstance.get_previous_ti": [queries.giving_stored_instance],
    f"{_BASES}.xcom:BaseXCom": [imports.with_methods(xcoms.XComMethods, gone.XComMethods)],
    f"{_BASES}.xcom:BaseXCom.get_one": [xcoms.searching_unless_named],
    f"{_BASES}.xcom:BaseXCom.set": [xcoms.taking_a_date],
    "airflow.models.taskinstance:TaskInstance.__new__": [gone.refusing_old_construction],
    "airflow.models.dagrun:DagRun.find": [queries.finding_runs],
    f"{_RUNNER}:RuntimeTaskInstance.__str__": [queries.naming_instance],
    f"{_EXECUTION}.context:VariableAccessor.get": [secrets.needing_a_default],
    f"{_DEFINITIONS}.variable:Variable.set": [secrets.storing_text],
    "airflow.models.variable:Variable.update": [secrets.updating_only_what_exists],
    "airflow.dag_processing.dagbag:DagBag.__init__": [arguments.of_dag_bag],
    f"{POD_OPERATOR}.__init__": [arguments.of_pod_operator],
    f"{DOCKER_OPERATOR}.__init__": [arguments.of_docker_operator],
    f"{_BASES}.skipmixin:SkipMixin.skip": [skips.taking_a_run],
    PATHS["set_skipped"]: [skips.going_on],
    PATHS["get_connection"]: [secrets.with_defaults],
    PATHS["get_variable"]: [secrets.raising_key_error],
    **{
        f"{PATHS[enum]}.__str__": [dialect.printing_values]
        for enum in ("DagRunState", "DagRunType", "TaskInstanceState")
    },
    # Operators
    f"{_BASES}.decorator:DecoratedOperator.get_python_source": [sources.of_decorated],
    f"{PATHS['BasePythonVirtualenvOperator']}.get_python_source": [sources.of_operator],
    f"{_STANDARD}.operators.trigger_dagrun:TriggerDagRunOperator.execute": [triggering.in_place],
    f"{_EXTERNAL_SENSOR}.execute": [sensors.checking_before_deferral],
    f"{_EXTERNAL_SENSOR}.poke": [sensors.checking_before_poke],
}


def apply() -> None:
    stream.note_turbofan()
    for path, wrappers in PATCHES.items():
        patch(path, *wrappers)
    after_import(BIGQUERY_MODULE, arguments.adapt_bigquery_operators)
    imports.apply()
