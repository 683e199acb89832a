import codecs
import zipfile

import pytest

from turbofan.errors import Invalid
from turbofan.processor.discovery import find_dag_files
from turbofan.settings import Settings

DAG = "from airflow import DAG"


@pytest.fixture
def find(tmp_path):
    def find(files, **core):
        for name, content in files.items():
            path = tmp_path / "dags" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        env = {f"AIRFLOW__CORE__{key.upper()}": value for key, value in core.items()}
        return find_dag_files(
            tmp_path / "dags", Settings.load(env | {"AIRFLOW_HOME": str(tmp_path)})
        )

    return find


def test_safe_mode_passes_over_files_that_do_not_mention_airflow_and_dags(find):
    files = {
        "a.py": DAG,
        "asset.py": "from AIRFLOW.sdk import Asset",
        "helper.py": "import airflow",
        "notes.txt": DAG,
        "wide.py": DAG.encode("utf-16"),
    }
    assert find(files) == ["a.py", "asset.py", "wide.py"]
    assert "helper.py" in find({}, dag_discovery_safe_mode="False")
    assert "helper.py" in find({}, might_contain_dag_callable="team.is_dag")


def test_globs_work_as_in_gitignore(find):
    names = ["keep.py", "old_a.py", "old_b.py", "top.py", "tmp/a.py", "x/tmp/a.py", "x/top.py"]
    names += ["x/old_c.py", "x/y/own.py", "x/z/y/own.py", "tmp.py"]
    rules = {
        ".airflowignore": "# Retired\nold_*.py  # all of them\n!old_b.py\n/top.py\ntmp/\n/\n",
        "x/.airflowignore": "!old_c.py\ny/own.py",
    }
    assert find(dict.fromkeys(names, DAG) | rules) == [
        "keep.py",
        "old_b.py",
        "tmp.py",
        "x/old_c.py",
        "x/top.py",
        "x/z/y/own.py",
    ]


def test_regular_expressions_search_the_path_from_the_root(find):
    files = dict.fromkeys(["a_test.py", "b.py", "tenant_1/c.py", "x/b.py", "x/c.py"], DAG)
    rules = {".airflowignore": "_test\ntenant_\\d", "x/.airflowignore": "^x/b"}
    assert find(files | rules, dag_ignore_file_syntax="regexp") == ["b.py", "x/c.py"]


@pytest.mark.parametrize("syntax", ["glob", "regexp"])
@pytest.mark.parametrize(
    "content", [codecs.BOM_UTF8 + b"a.py\r\nb.py\r\n", b"\n\na.py \t\n\n  b.py", b"a.py\rb.py"]
)
def test_an_ignore_file_works_however_it_was_saved(find, syntax, content):
    files = {".airflowignore": content, "a.py": DAG, "b.py": DAG, "c.py": DAG}
    assert find(files, dag_ignore_file_syntax=syntax) == ["c.py"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("ok\n*_test.py", "line 2: '\\*_test.py' is not a valid regexp"),
        ("a.py".encode("utf-16"), "Save it as UTF-8"),
        ("a.py".encode("utf-16-le"), "Save it as UTF-8"),
    ],
)
def test_an_unusable_ignore_file_is_an_error_so_that_hidden_dags_do_not_run(find, content, words):
    with pytest.raises(Invalid, match=words):
        find({".airflowignore": content, "a.py": DAG}, dag_ignore_file_syntax="regexp")


def test_links_are_followed_once(find, tmp_path):
    find({"team/a.py": DAG, "../outside/b.py": DAG})
    (tmp_path / "dags/team/loop").symlink_to(tmp_path / "dags")
    (tmp_path / "dags/alias").symlink_to("team")
    (tmp_path / "dags/linked").symlink_to(tmp_path / "outside")
    (tmp_path / "dags/dangling.py").symlink_to("nowhere")
    assert find({}) == ["linked/b.py", "team/a.py"]


def test_a_mounted_config_map_gives_each_file_once(find, tmp_path):
    find({"..2024_01_01/a.py": DAG})
    (tmp_path / "dags/..data").symlink_to("..2024_01_01")
    (tmp_path / "dags/a.py").symlink_to("..data/a.py")
    assert find({}) == ["a.py"]


def test_only_zips_with_modules_count_and_no_virtual_environment_does(find, tmp_path):
    find({"env/pyvenv.cfg": "", "env/lib/a.py": DAG})
    for name, member in ("code.zip", "a.py"), ("data.zip", "a.csv"):
        with zipfile.ZipFile(tmp_path / "dags" / name, "w") as archive:
            archive.writestr(member, DAG)
    assert find({}) == ["code.zip"]
