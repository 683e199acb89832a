"""The results of a map can be counted, indexed and sliced, and those that are None leave no gap."""

from airflow.sdk import DAG, task

with DAG("data_lazy_sequence", schedule=None):

    @task
    def unless_two(x):
        return None if x == 2 else x * 10

    @task
    def read(values):
        try:
            beyond = values[4]
        except IndexError:
            beyond = "IndexError"
        return {
            "length": len(values),
            "items": [values[0], values[2], values[-1], values[-4], beyond],
            "slices": [values[1:3], values[-2:], values[::2], values[::-1], values[3:0:-2]],
            "past_the_end": values[9:],
            "reversed": list(reversed(values)),
        }

    read(unless_two.expand(x=[0, 1, 2, 3, 4]))
