"""Ways to write top-level code, for comparing a shared parse with a parse for each task.

Each way sets `value`, or a function `get` that the task calls. Between tasks, the test changes a
setting that is stored in many forms under the folder `D`, and in Variables and Connections.
"""

import json
import os
import shutil
import sqlite3
import textwrap
import zipfile
from contextlib import closing
from typing import NamedTuple

LINKS = {"link": "{}", "dangling": "nowhere_{}", "inner": "tree/deep/er"}


class Way(NamedTuple):
    name: str
    code: str
    expected: str
    """`follows` the setting, is `distinct` in each task, or is always `ok`."""


def ways(expected, **codes):
    return [Way(name, textwrap.dedent(code), expected) for name, code in codes.items()]


def store(folder, setting):
    """Write the setting in every form, in place where that is possible."""
    number = ord(setting)
    files = {
        "plain": setting,
        "conf.json": json.dumps({"v": setting}),
        "conf.yaml": f"v: {setting}",
        "conf.toml": f'v = "{setting}"',
        "conf.ini": f"[s]\nv = {setting}",
        "conf.env": f"FROM_DOTENV={setting}",
        "conf.xml": f"<r><{setting}/></r>",
        "conf.csv": f"v\n{setting}\n",
        "number": str(number),
        "code.py": f"value = {setting!r}",
        "sized/file": "x" * number,
        "tree/deep/er/template.j2": setting,
        "tree/deep/beside": setting,
        f"{setting}/lib/pinned.py": f"import numpy\nvalue = {setting!r}",
    }
    for stale in ("names", "shadow", "timed"):
        for name in os.listdir(folder / stale) if (folder / stale).exists() else ():
            path = folder / stale / name
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    files[f"names/{setting}"] = files[f"shadow/only_{setting}.py"] = ""
    files["timed/file"] = ""
    if setting != "a":
        files["shadow/duckdb.py"] = f"value = {setting!r}"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    os.utime(folder / "timed", (number, number))
    for link, target in LINKS.items():
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target.format(setting))
    with zipfile.ZipFile(folder / "conf.zip", "w") as archive:
        archive.writestr("zipped.py", f"value = {setting!r}")
    with closing(sqlite3.connect(folder / "db")) as db, db:
        db.execute("pragma synchronous = off")
        db.execute(f"pragma user_version = {number}")


FILES = ways(
    "follows",
    open="value = open(f'{D}/plain').read()",
    pathlib="value = Path(D, 'plain').read_text()",
    os_read="""
        fd = os.open(f'{D}/plain', os.O_RDONLY)
        value = os.read(fd, 1).decode()
        os.close(fd)
    """,
    relative="os.chdir(D); value = open('plain').read()",
    below_a_descriptor="""
        folder = os.open(D, os.O_RDONLY)
        fd = os.open('plain', os.O_RDONLY, dir_fd=folder)
        value = os.read(fd, 1).decode()
        os.close(fd), os.close(folder)
    """,
    mmap="""
        import mmap
        with open(f'{D}/plain') as file, mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ) as pages:
            value = pages[:].decode()
    """,
    json="import json; value = json.load(open(f'{D}/conf.json'))['v']",
    yaml="import yaml; value = yaml.load(open(f'{D}/conf.yaml'), yaml.CSafeLoader)['v']",
    toml="import tomllib; value = tomllib.load(open(f'{D}/conf.toml', 'rb'))['v']",
    ini="""
        import configparser as c
        p = c.ConfigParser()
        p.read(f'{D}/conf.ini')
        value = p['s']['v']
    """,
    dotenv="import dotenv; dotenv.load_dotenv(f'{D}/conf.env'); value = os.environ['FROM_DOTENV']",
    etree="import xml.etree.ElementTree as e; value = e.parse(f'{D}/conf.xml').getroot()[0].tag",
    jinja="""
        import jinja2
        loader = jinja2.FileSystemLoader(f'{D}/tree')
        value = jinja2.Environment(loader=loader).get_template('deep/er/template.j2').render()
    """,
    in_a_thread="""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            value = pool.submit(Path(D, 'plain').read_text).result()
    """,
    listdir="value = os.listdir(f'{D}/names')[0]",
    glob="import glob; value = glob.glob(f'{D}/names/*')[0][-1]",
    walk="value = next(os.walk(f'{D}/names'))[2][0]",
    fwalk="value = list(os.fwalk(f'{D}/names'))[0][2][0]",
    exists="value = next(name for name in 'abcd' if os.path.exists(f'{D}/names/{name}'))",
    imported_stat="from os import stat; value = chr(stat(f'{D}/sized/file').st_size)",
    size_of_an_entry="value = chr(list(os.scandir(f'{D}/sized'))[0].stat().st_size)",
    time_of_a_folder="value = chr(int(os.path.getmtime(f'{D}/timed')))",
    link="value = Path(D, 'link').resolve().name",
    above_a_link="value = open(f'{D}/inner/../beside').read()",
    sizes_that_a_package_lists="""
        import fsspec
        value = chr(fsspec.filesystem('file').ls(f'{D}/sized', detail=True)[0]['size'])
    """,
    dangling_link="value = os.readlink(f'{D}/dangling')[-1]",
    read_on_first_use="import functools; get = functools.cache(lambda: open(f'{D}/plain').read())",
)

CODE = ways(
    "follows",
    exec="exec(open(f'{D}/code.py').read())",
    runpy="import runpy; value = runpy.run_path(f'{D}/code.py')['value']",
    zipimport="sys.path.append(f'{D}/conf.zip'); from zipped import value",
    find_spec="""
        from importlib.util import find_spec
        sys.path.append(f'{D}/shadow')
        value = next(name for name in 'abcd' if find_spec(f'only_{name}'))
    """,
    pkgutil="""
        import pkgutil
        names = [module.name for module in pkgutil.iter_modules([f'{D}/shadow'])]
        value = next(name[-1] for name in names if name.startswith('only_'))
    """,
    pinned_version="""
        sys.path.insert(0, f'{D}/{open(f"{D}/plain").read()}/lib')
        from pinned import value
    """,
    public_package_shadowed_later="""
        sys.path.insert(0, f'{D}/shadow')
        import duckdb
        value = 'a' if hasattr(duckdb, 'sql') else duckdb.value
    """,
    environment_set_without_an_edit="""
        if (setting := open(f'{D}/plain').read()) != 'a':
            os.environ['TUNED'] = setting
        from tuned import from_environment as value
    """,
    public_module_patched_without_an_edit="""
        import string
        if (setting := open(f'{D}/plain').read()) != 'a':
            string.ascii_lowercase = setting
        from tuned import from_another_module as value
    """,
    public_module_replaced_without_an_edit="""
        import string, types
        if (setting := open(f'{D}/plain').read()) != 'a':
            sys.modules['string'] = types.SimpleNamespace(ascii_lowercase=setting)
        from tuned import from_another_module as value
    """,
    missing_module_supplied_without_an_edit="""
        import types
        sys.modules['optional_driver'] = types.SimpleNamespace(value=open(f'{D}/plain').read())
        from tuned import from_an_optional_module as value
    """,
    name_added_to_a_public_module="""
        import string
        string.added = open(f'{D}/plain').read()
        from tuned import from_an_added_name as value
    """,
    file_written_for_a_public_package="""
        Path(os.environ['CONFIGURED_BY']).write_text(open(f'{D}/plain').read())
        from configured import value
    """,
    imported_only_at_first="""
        if open(f'{D}/plain').read() == 'a':
            import tuned
        def get():
            os.environ['TUNED'] = open(f'{D}/plain').read()
            from tuned import from_environment
            return from_environment
    """,
)

SERVICES = ways(
    "follows",
    variable="from airflow.sdk import Variable; value = Variable.get(KEY)",
    connection="from airflow.sdk import Connection; value = Connection.get(KEY).host",
    subprocess="""
        import subprocess
        value = subprocess.check_output(['cat', f'{D}/plain'], text=True)
    """,
    popen="value = os.popen(f'cat {D}/plain').read()",
    exit_code="value = chr(os.system(f'exit $(cat {D}/number)') >> 8)",
    http="""
        import urllib.request as u
        value = u.build_opener(u.ProxyHandler({})).open(URL).read().decode()
    """,
    requests="""
        import requests
        s = requests.Session()
        s.trust_env = False
        value = s.get(URL).text
    """,
    sqlite="""
        import sqlite3
        db = sqlite3.connect(f'{D}/db')
        value = chr(db.execute('pragma user_version').fetchone()[0])
        db.close()
    """,
)

NATIVE = ways(
    "follows",
    lxml="from lxml import etree; value = etree.parse(f'{D}/conf.xml').getroot()[0].tag",
    pyarrow="from pyarrow.csv import read_csv; value = read_csv(f'{D}/conf.csv')['v'][0].as_py()",
    polars="import polars; value = polars.scan_csv(f'{D}/conf.csv').collect()['v'][0]",
    duckdb="import duckdb; value = duckdb.read_csv(f'{D}/conf.csv', header=True).fetchall()[0][0]",
    pandas="import pandas; value = pandas.read_csv(f'{D}/conf.csv')['v'][0]",
    numpy="import numpy; value = chr(numpy.fromfile(f'{D}/plain', 'u1')[0])",
    ctypes="""
        import ctypes
        libc, byte = ctypes.CDLL(None), ctypes.create_string_buffer(2)
        fd = libc.open(f'{D}/plain'.encode(), 0)
        libc.read(fd, byte, 1), libc.close(fd)
        value = byte.value.decode()
    """,
)

CHANCE = ways(
    "distinct",
    uuid4="import uuid; value = uuid.uuid4().hex",
    uuid1="import uuid; value = uuid.uuid1().hex",
    secrets="import secrets; value = secrets.token_hex()",
    urandom="from os import urandom; value = urandom(8).hex()",
    device="file = open('/dev/urandom', 'rb'); value = file.read(8).hex(); file.close()",
    kernel_uuid="value = open('/proc/sys/kernel/random/uuid').read()",
    global_generator="from random import random; value = random()",
    own_generator="import random; get = random.Random().random",
    seeded_by_the_clock="import random; random.seed(time.time_ns()); get = random.random",
    own_generator_seeded_by_the_clock="import random; get = random.Random(time.time()).random",
    process_object="import multiprocessing; value = multiprocessing.current_process().pid",
    drawn_in_the_task="import random; get = random.random",
    temporary_name="import tempfile; value = tempfile.mktemp()",
    process_id="value = os.getpid()",
    openssl="import ssl; value = ssl.RAND_bytes(8).hex()",
    private_key="""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        value = Ed25519PrivateKey.generate().private_bytes_raw().hex()
    """,
    numpy_global="import numpy.random; value = numpy.random.random()",
    numpy_global_in_the_task="import numpy.random; get = numpy.random.random",
    numpy_random_state="import numpy; get = numpy.random.RandomState().random",
    numpy_spawned="""
        import numpy
        g = numpy.random.default_rng()
        get = lambda: g.spawn(1)[0].random()
    """,
    generator_of_a_public_package="import tuned; get = tuned.generator.random",
    drawn_from_a_public_package="import tuned; value = tuned.generator.random()",
    counted_in_a_file="""
        with open(f'{D}/count', 'a') as file:
            file.write('x')
            value = file.tell()
    """,
)

LEFTOVERS = ways(
    "ok",
    seeded="import random; random.seed(1); get = lambda: random.random() == 0.13436424411240122",
    open_file="file = open(f'{D}/conf.csv'); get = lambda: file.read().startswith('v')",
    temporary_folder="""
        import tempfile
        work = tempfile.mkdtemp(dir=D)
        get = lambda: os.rmdir(work) is None
    """,
    emptied_folder="""
        import shutil
        shutil.rmtree(f'{D}/work', ignore_errors=True), os.mkdir(f'{D}/work')
        get = lambda: os.mkdir(f'{D}/work/out') is None
    """,
    rewritten_file="""
        (state := Path(D, 'state')).write_text('new')
        get = lambda: (state.read_text(), state.write_text('used'))[0] == 'new'
    """,
    thread="""
        import threading
        (thread := threading.Thread(target=time.sleep, args=[600], daemon=True)).start()
        get = thread.is_alive
    """,
    pipe="""
        ours, theirs = os.pipe()
        os.write(theirs, b'x')
        os.close(theirs)
        get = lambda: os.read(ours, 1) == b'x'
    """,
    shared_memory="""
        import mmap
        pages = mmap.mmap(-1, 1)
        get = lambda: (pages[0], pages.write(b'x'))[0] == 0
    """,
    semaphore="""
        import multiprocessing
        lock = multiprocessing.Lock()
        get = lambda: lock.acquire(False)
    """,
    alarm="import signal; signal.alarm(600); get = lambda: signal.alarm(0) > 0",
    fork_handler="""
        forks = []
        os.register_at_fork(after_in_child=lambda: forks.append(1))
        get = lambda: not forks
    """,
    loaded_before_its_import="""
        was_loaded = 'tuned' in sys.modules
        import tuned
        value = not was_loaded
    """,
    path_of_a_public_package="""
        before = '/tuned' in sys.path or 'TUNED_SETS' in os.environ
        import tuned
        value = not before and '/tuned' in sys.path and 'TUNED_SETS' in os.environ
    """,
)

ALL = [*FILES, *CODE, *SERVICES, *NATIVE, *CHANCE, *LEFTOVERS]

TUNED = """
import os, random, string, sys, time
time.sleep(0.04)
from_environment = os.environ.get("TUNED", "a")
from_another_module = string.ascii_lowercase[0]
from_an_added_name = getattr(string, "added", None)
try:
    from optional_driver import value as from_an_optional_module
except ImportError:
    from_an_optional_module = None
generator = random.Random()
sys.path.append("/tuned")
os.environ["TUNED_SETS"] = "this"
"""
"""A package that is slow enough to get a seed. `TURBOFAN_PRELOAD` lists it."""

CONFIGURED = """
import os, time
time.sleep(0.04)
value = open(os.environ["CONFIGURED_BY"]).read()
"""
"""Another, which reads a file as it is imported."""
