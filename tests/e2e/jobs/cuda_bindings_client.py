"""Keeps its state on the GPU, through NVIDIA's cuda-bindings. Its last step waits for the file argv[1]."""

import hashlib
import sys
import time
from pathlib import Path

from cuda.bindings import driver

STEPS = 200
SIZE = 1 << 20


def checked(result):
    assert result[0] == driver.CUresult.CUDA_SUCCESS, result[0]
    return result[1] if len(result) > 1 else None


checked(driver.cuInit(0))
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))))
stream = checked(driver.cuStreamCreate(0))
state, scratch = (int(checked(driver.cuMemAlloc(SIZE))) for _ in range(2))
checked(driver.cuMemsetD8(state, 1, SIZE))

for step in range(1, STEPS + 1):
    while step == STEPS and not Path(sys.argv[1]).exists():
        time.sleep(0.05)
    # Rotates the buffer, and puts the hash of its old head at its end.
    head = bytearray(4096)
    checked(driver.cuMemcpyDtoH(head, state, len(head)))
    checked(driver.cuMemcpyDtoDAsync(scratch, state + len(head), SIZE - len(head), stream))
    checked(driver.cuStreamSynchronize(stream))
    tail = hashlib.shake_128(head + step.to_bytes(4, "little")).digest(len(head))
    checked(driver.cuMemcpyHtoD(scratch + SIZE - len(head), tail, len(tail)))
    state, scratch = scratch, state
    print(f"step {step}", flush=True)
    time.sleep(0.02)

everything = bytearray(SIZE)
checked(driver.cuMemcpyDtoH(everything, state, SIZE))
print("digest", hashlib.sha256(everything).hexdigest())
