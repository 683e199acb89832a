"""The cost of each of 100 no-op tasks in a line, under `turbofan run`."""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.measure import DAGS
from tests.support.product import Product


def hop_ms(product):
    out = product.folder / "result.json"
    run = product.run(DAGS / "long_chain.py", "--conf", json.dumps({"out": str(out)}))
    result = json.loads(out.read_text())
    assert (run.state, result["count"]) == ("success", 99)
    return (result["ended"] - result["began"]) / 99 * 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product:
        print(f"{statistics.median(hop_ms(product) for _ in range(3)):.1f} ms a task")
