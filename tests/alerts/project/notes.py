import json
import os


def note(name, value):
    with open(os.path.join(os.environ["NOTES"], f"{name}.notes"), "a") as file:
        file.write(json.dumps(value, default=str) + "\n")
