"""cuda-bindings finds the driver's functions with cuGetProcAddress."""

import numpy
from cuda.bindings import driver
from rounds import PTX, repeat


def checked(result):
    code, *values = result
    assert code == driver.CUresult.CUDA_SUCCESS, code
    return values[0] if values else None


checked(driver.cuInit(0))
context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))
checked(driver.cuCtxSetCurrent(context))
module = checked(driver.cuModuleLoadData(PTX))
function = checked(driver.cuModuleGetFunction(module, b"touch"))
sent = numpy.arange(1024, dtype=numpy.uint32)
copied, filled = (checked(driver.cuMemAlloc(sent.nbytes)) for _ in range(2))


def kernel():
    checked(driver.cuCtxSetCurrent(context))
    checked(driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, 0, ((filled,), (None,)), 0))


def copy():
    checked(driver.cuCtxSetCurrent(context))
    back = numpy.zeros_like(sent)
    checked(driver.cuMemcpyHtoD(copied, sent, sent.nbytes))
    checked(driver.cuMemcpyDtoH(back, copied, sent.nbytes))
    assert (back == sent).all()


def memset():
    checked(driver.cuCtxSetCurrent(context))
    checked(driver.cuMemsetD8(filled, 7, sent.nbytes))


repeat(kernel, copy, memset)
