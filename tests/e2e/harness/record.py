"""The simulated driver's own record of what happened on its GPUs."""

import json


class Record:
    """The record as it was when this was made."""

    def __init__(self, path):
        # The last line may be half written.
        self.entries = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
