"""A large XCom travels and is stored in parts, and every reader gets it whole."""

import sqlalchemy as sa

from turbofan.store.tables.taskdata import xcom_parts

DAG = """
    from airflow.sdk import DAG, task
    from airflow.sdk.log import mask_secret
    from turbofan.protocol.values import LARGE_BYTES, PART_CHARS

    def large(mark):
        return {"mark": mark, "text": "\\N{SNOWMAN}\\0\\"" * (LARGE_BYTES // 4), "none": None}

    @task
    def make(mark):
        return large(mark)

    @task
    def items():
        return [large(0), large(1)]

    @task
    def read(one, several, ti):
        assert one == large("one") == ti.xcom_pull("make")
        assert list(several) == [large(0), large(1)] == ti.xcom_pull("mapped")[:]
        assert several[-1] == large(1)

    @task
    def mark_of(item):
        return item["mark"]

    @task
    def overwrite(ti):
        for value in (large(1), "small", large(2), large(3)):
            ti.xcom_push("key", value)
            assert ti.xcom_pull("overwrite", key="key") == value

    @task
    def bad_key(ti):
        ti.xcom_push("k" * 513, large(0))

    @task
    def hide():
        mask_secret(secret := "hunter2" + "-across-two-parts")
        return "x" * (PART_CHARS - 10) + secret + "x" * LARGE_BYTES

    @task
    def show(text):
        print("it is", text.strip("x"))

    with DAG("large"):
        read(make("one"), make.override(task_id="mapped").expand(mark=[0, 1]))
        mark_of.expand(item=items())
        overwrite()
        bad_key()
        show(hide())
"""


def test_large_xcoms_are_read_mapped_over_replaced_refused_and_masked_as_small_ones_are(product):
    run = product.run(DAG)
    assert run.value("read") is None and run.value("overwrite") is None
    assert run.value("make")["text"] == '\N{SNOWMAN}\0"' * 2**18
    assert [run.value("mark_of", index) for index in (0, 1)] == [0, 1]
    assert run.task("bad_key")["state"] == "failed"
    assert "needs 1 to 512 characters" in str(run.log("bad_key"))
    assert "it is ***" in [line["event"] for line in run.log("show")]
    with product.database.read() as connection:
        uploads = connection.execute(sa.select(*xcom_parts.c["task_id", "upload"]).distinct())
        owners = sorted(task_id for task_id, _ in uploads)
    assert owners == ["hide", "items", "make", "mapped", "mapped", "overwrite"]
