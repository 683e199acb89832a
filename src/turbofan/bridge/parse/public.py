"""The public packages that may stay loaded from run to run, and the native code that is known.

What a listed package does while it is imported is trusted to be the same each time, apart from
the files that it reads, which are checked. All other code is the team's own: it is imported again
for each parse, and watched like the DAG file itself.
"""

import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec

import airflow

import turbofan

PRELOAD = "TURBOFAN_PRELOAD"

_PROVIDERS = """
    airbyte akeyless alibaba amazon apache apprise arangodb asana atlassian celery clickhousedb
    cloudant cncf cohere common databricks datadog dbt dingding discord docker edge3 elasticsearch
    exasol fab facebook ftp git github google grpc hashicorp http imap influxdb informatica jdbc
    jenkins keycloak microsoft mongo mysql neo4j odbc openai openfaas openlineage opensearch
    opsgenie oracle pagerduty papermill pgvector pinecone postgres presto qdrant redis salesforce
    samba segment sendgrid sftp singularity slack smtp snowflake sqlite ssh standard tableau
    telegram teradata trino vertica vespa weaviate yandex ydb zendesk
"""
_AIRFLOW_AND_ITS_LIBRARIES = """
    _distutils_hack aiosmtplib aiosqlite airflow annotated_types anyio asgiref attr attrs babel
    cachetools certifi cffi chardet charset_normalizer click cron_descriptor croniter cryptography
    dateutil deprecated dill dotenv fsspec greenback greenlet h11 h2 httpcore httpx idna
    importlib_metadata jinja2 jsonschema jwt lazy_object_proxy libcst markupsafe methodtools
    more_itertools msgspec opentelemetry packaging pendulum pkg_resources pluggy psutil pydantic
    pydantic_core pydantic_settings pygments pytz referencing requests rich rpds setuptools six
    slugify sniffio sqlalchemy sqlparse structlog tabulate tenacity typing_extensions tzdata
    tzlocal upath urllib3 wrapt yaml
"""
_DATA_LIBRARIES = """
    PIL bottleneck bs4 cloudpickle contourpy cycler dask deltalake duckdb fastavro fastparquet
    geopandas h5py joblib kiwisolver lightgbm lxml matplotlib mpl_toolkits msgpack narwhals networkx
    numexpr numpy openpyxl orjson pandas plotly polars pyarrow pyiceberg pyparsing pyspark regex
    scipy seaborn shapely simplejson sklearn sqlglot statsmodels threadpoolctl tqdm ujson xarray
    xgboost xlrd xlsxwriter
"""
_CLIENTS = """
    MySQLdb adlfs aiobotocore aiohttp anthropic asyncpg azure boto3 botocore cassandra celery
    clickhouse_connect confluent_kafka cosmos dagfactory databricks docker elasticsearch gcsfs git
    google googleapiclient grpc hvac kafka kiota_abstractions kombu kubernetes kubernetes_asyncio
    msal msgraph_core mysql neo4j openai openlineage opensearchpy oracledb pandas_gbq paramiko
    psycopg psycopg2 psycopg_binary pymongo pymssql pymysql pyodbc redis redshift_connector s3fs
    s3transfer simple_salesforce slack_sdk snowflake trino
"""

_STANDARD_WITHOUT_IO = """
    _asyncio _bisect _blake2 _bz2 _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr
    _codecs_tw _contextvars _csv _datetime _decimal _elementtree _hashlib _heapq _hmac _json _lzma
    _md5 _multibytecodec _opcode _pickle _queue _random _sha1 _sha2 _sha256 _sha3 _sha512
    _statistics _struct _typing _zoneinfo _zstd array binascii cmath math pyexpat unicodedata zlib
"""
# These do reach outside, but Python raises an audit event first.
_STANDARD_AND_AUDITED = "_ctypes _posixsubprocess _socket _sqlite3 fcntl mmap select"
_PACKAGES_WITHOUT_IO = """
    charset_normalizer frozenlist google._upb greenlet lazy_object_proxy libcst markupsafe msgpack
    msgspec multidict numpy orjson pandas pendulum propcache pydantic_core regex rpds simplejson
    sqlalchemy ujson wrapt yaml yarl
"""
_KNOWN_NATIVE = {
    *_STANDARD_WITHOUT_IO.split(),
    *_STANDARD_AND_AUDITED.split(),
    *_PACKAGES_WITHOUT_IO.split(),
}

_listed = {
    *(f"airflow.providers.{name}" for name in _PROVIDERS.split()),
    *_AIRFLOW_AND_ITS_LIBRARIES.split(),
    *_DATA_LIBRARIES.split(),
    *_CLIENTS.split(),
}
_added = tuple(f"{name.strip()}." for name in os.environ.get(PRELOAD, "").split(","))

_STANDARD = tuple({os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib")})
_OURS = os.path.join(turbofan.__path__[0], "")
_AIRFLOWS_FOLDER = os.path.dirname(airflow.__path__[0])
PACKAGE_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in sorted({*site.getsitepackages(), site.getusersitepackages(), _AIRFLOWS_FOLDER})
)
"""Where this interpreter's packages are installed."""


def package_of(module: str) -> str:
    """A provider is a package of its own, though all of them are under `airflow`."""
    return ".".join(module.split(".")[: 3 if module.startswith("airflow.providers.") else 1])


def is_listed(module: str) -> bool:
    return package_of(module) in _listed


def is_of_python(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def may_be_public(module: str) -> bool:
    """Going by the name alone, before the module has been found."""
    return is_listed(module) or is_of_python(module) or f"{module}.".startswith(_added)


def is_installed(path: str) -> bool:
    """Whether the file belongs to Python, to Turbofan or to an installed package."""
    return path.startswith(PACKAGE_FOLDERS) or _is_platform(path)


def is_public(spec: ModuleSpec, *, is_dependency: bool) -> bool:
    """A name is not enough, since a file may put its own `yaml` or `pandas` first on the path.

    `is_dependency` says that a public module names this one in an import statement.
    """
    if f"{spec.name}.".startswith(_added):
        return True
    places = [str(spec.origin)] if spec.has_location else spec.submodule_search_locations or []
    if spec.origin in ("built-in", "frozen") or (places and all(map(_is_platform, places))):
        return True
    if not all(place.startswith(PACKAGE_FOLDERS) for place in places):
        return False
    if is_dependency:
        _listed.add(package_of(spec.name))
    return is_listed(spec.name)


def is_known_native(module: str) -> bool:
    """Whether this extension module neither reads, writes nor draws on chance unseen."""
    if module.startswith("numpy.random."):
        return False
    parts = module.split(".")
    return parts[0] in _KNOWN_NATIVE or ".".join(parts[:2]) in _KNOWN_NATIVE


def is_standard(path: str) -> bool:
    return path.startswith((*_STANDARD, "<frozen ")) and "-packages" not in path


def _is_platform(path: str) -> bool:
    return path.startswith(_OURS) or is_standard(path)
