"""numba-cuda finds the driver's functions with dlsym, and compiles its kernel with NVIDIA's NVVM."""

import numpy
from numba import cuda
from numba.cuda.cudadrv.driver import device_memset, driver
from rounds import repeat

# This release takes any NAME_v2 for NAME, but these two of CUDA 13 have another parameter.
find = driver._find_api
driver._find_api = lambda name: (
    getattr(driver.lib, name) if name in ("cuCtxGetDevice", "cuCtxSynchronize") else find(name)
)


@cuda.jit("void(uint32[::1])")
def touch(data):
    data[cuda.grid(1)] += 1


sent = numpy.arange(1024, dtype=numpy.uint32)
copied, filled = (cuda.device_array_like(sent) for _ in range(2))


def kernel():
    touch[32, 32](filled)


def copy():
    copied.copy_to_device(sent)
    assert (copied.copy_to_host() == sent).all()


@cuda.require_context
def memset():
    device_memset(filled, 7, sent.nbytes)


repeat(kernel, copy, memset)
