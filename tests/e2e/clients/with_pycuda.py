"""pycuda is linked to the driver."""

from contextlib import contextmanager

import numpy
from pycuda import driver
from rounds import PTX, repeat

driver.init()
context = driver.Device(0).make_context()
function = driver.module_from_buffer(PTX).get_function("touch")
sent = numpy.arange(1024, dtype=numpy.uint32)
copied, filled = (driver.mem_alloc(sent.nbytes) for _ in range(2))


@contextmanager
def in_context():
    context.push()
    yield
    context.pop()


@in_context()
def kernel():
    function(filled, block=(32, 1, 1), grid=(1, 1))


@in_context()
def copy():
    back = numpy.zeros_like(sent)
    driver.memcpy_htod(copied, sent)
    driver.memcpy_dtoh(back, copied)
    assert (back == sent).all()


@in_context()
def memset():
    driver.memset_d8(filled, 7, sent.nbytes)


repeat(kernel, copy, memset)
context.pop()
