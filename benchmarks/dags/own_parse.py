"""An Airflow DAG whose file draws on chance, so that each task parses it again."""

import uuid

from workloads import chain

job_name = uuid.uuid4().hex
dag = chain("chain_own_parse", 40)
