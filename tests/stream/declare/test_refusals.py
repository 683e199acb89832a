import pytest

HEAD = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.providers.standard.operators.python import ShortCircuitOperator
from airflow.sdk import DAG, BaseOperator, task, task_group

class Copy(BaseOperator):
    def __init__(self, *, path=None, concurrency=1, **kwargs):
        super().__init__(**kwargs)

@task
def f(x=None, y=None):
    pass

@task
def g(x, shards=1):
    pass

def items():
    yield 1

def group(*steps, returns=lambda made: made[-1]):
    return task_group(group_id="each")(lambda n: returns([step(n) for step in steps]))

def leak():
    made = []
    group(f, returns=made.extend).stream(n=[1])
    f(made[0])

pages = task(items)
branch = task.branch(lambda x: x, task_id="b")
bash = lambda **fixed: BashOperator.partial(task_id="b", **fixed)
"""

REFUSALS = {
    "f.stream(z=[1])": "unexpected keyword argument 'z'",
    "bash().stream(command=['a'])": "unexpected keyword argument 'command'",
    "f.stream_kwargs([{'z': 1}])": "unexpected keyword argument 'z'",
    "f.stream(ds=[1])": "context variable 'ds'",
    "f.partial(x=1).stream(x=[1])": "cannot take 'x' for each item",
    "bash(bash_command='a').stream(bash_command=['b'])": "cannot take 'bash_command' for each",
    "f.stream(concurrency=2)": "has no input",
    "f.stream(x='abc')": "x must be a list, a dict or a task's output, not str",
    "f.stream(x=items())": "not generator",
    "f.stream(x=f()['key'])": "custom key 'key'",
    "f.stream_kwargs([1])": "takes a list of dicts",
    "f.stream_kwargs([{}], lanes=2)": "has no option 'lanes'",
    "f.stream(x=[1], concurrency=0)": "concurrency must be a whole number of at least 1, not 0",
    "f.stream(x=[1], concurrency=True)": "concurrency must be a whole number",
    "f.stream(x=[1], max_failed_items=-1)": "max_failed_items must be a whole number",
    "f.stream(x=[1], shards=10**6)": "shards can be at most 1024",
    "f.stream(x=[1], rate_limit=50)": "like '50/s'",
    "f.stream(x=[1], rate_limit='0/s')": "a number above 0",
    "f.stream(x=[1], rate_limit='5/week')": "not '5/week'",
    "g.stream(x=[1], shards=[1, 2])": "Use stream_kwargs(",
    "Copy.partial(task_id='c').stream(path=['a'], concurrency=2)": "Use stream_kwargs(",
    "task.branch(lambda x: x, task_id='t').stream(x=[1])": "decides which tasks run next",
    "ShortCircuitOperator.partial(task_id='s').stream(op_args=[[1]])": "decides which tasks run",
    "ApprovalOperator.partial(task_id='a').stream(subject=['s'])": "waits for a person's answer",
    "task_group(group_id='m')(lambda n: f.stream(x=[n], shards=2)).expand(n=[1])": "mapped task",
    "f.stream(x=[1], eager=1)": "eager must be True or False",
    "f.stream(x=f().batch(0))": "batch() takes a whole number of at least 1, not 0",
    "f.stream(x=[1], y=pages(), eager=True)": "its first argument must be the output of a gener",
    "f.stream(x=pages().zip(f()), eager=True)": "with at most map() and batch()",
    "f.partial(y=(p := pages())).stream(x=p, eager=True)": "needs all the results of 'items'",
    "f.override(trigger_rule='all_done').stream(x=pages(), eager=True)": "its trigger rule must",
    "group(f).stream(m=[1])": "unexpected keyword argument 'm'",
    "group(f).partial(n=1).stream(n=[1])": "cannot take 'n' for each item",
    "group(returns=lambda _: None).stream(n=[1])": "it has no task",
    "group(lambda n: f.expand(x=n)).stream(n=[[1]])": "'each.f' is mapped or streamed itself",
    "group(lambda n: f.stream(x=n)).stream(n=[[1]])": "'each.f' is mapped or streamed itself",
    "group(lambda n: group(f).expand(n=n)).stream(n=[[1]])": "is in a mapped group inside it",
    "group(lambda n: f(n).as_teardown()).stream(n=[1])": "is a setup or a teardown",
    "group(branch).stream(n=[1])": "The tasks after it must be in the group",
    "group(f, f.override(queue='gpu')).stream(n=[1])": "'f__1' has 'gpu'",
    "group(lambda n: f(n).map(str)).stream(n=[1])": "Return a task's own output",
    "leak()": "'each.f' is a step of the stream 'each', so no task outside can use it",
}
ACCEPTED = [
    "g.stream(x=[1])",
    "task(lambda eager: 0, task_id='t').stream(eager=[True, False])",
    "f.stream(x=[1], eager=True)",
    "[group(f, f).stream(n=[1]) for _ in range(2)]",
    "g.stream_kwargs([{'x': 1, 'shards': 5}], shards=2)",
    "f.stream(x=(1, 2), rate_limit=' 0.5 / Min ')",
]


@pytest.fixture(scope="module")
def errors(shared_product):
    """Each statement is tried as a DAG file is parsed, and a task hands over what it raised."""
    source = f"""{HEAD}
errors = {{}}
for statement in {[*REFUSALS, *ACCEPTED]!r}:
    try:
        with DAG("scratch", auto_register=False):
            eval(statement)
    except (TypeError, ValueError) as error:
        errors[statement] = str(error)

with DAG("refusals"):
    task(lambda: errors, task_id="errors")()
"""
    return shared_product.run(source).value("errors")


@pytest.mark.parametrize("statement", REFUSALS)
def test_a_wrong_stream_is_refused_with_the_reason_when_its_file_is_parsed(errors, statement):
    assert REFUSALS[statement] in errors.get(statement, "accepted")


def test_an_argument_may_share_the_name_of_an_option_if_nothing_is_ambiguous(errors):
    assert not errors.keys() & set(ACCEPTED)
