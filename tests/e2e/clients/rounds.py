"""What the three clients share. Each knows nothing of gpurota, and reaches the driver by its own route."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry touch(.param .u64 data) { ret; }
"""


def repeat(*works):
    """Does each kind of work again and again, on a thread of its own, until there is a file `stop`.

    In one thread, the first call to wait at a closed gate would hide any other that gets past it.
    """

    def run(work):
        while not Path("stop").exists():
            work()
            time.sleep(0.002)

    with ThreadPoolExecutor(len(works)) as pool:
        for result in [pool.submit(run, work) for work in works]:
            result.result()
    print("done")
