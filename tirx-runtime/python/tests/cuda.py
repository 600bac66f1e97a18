"""A small library of CUDA arrays over the driver, real or mock, which speaks DLPack."""

import ctypes as c

import numpy as np

try:
    DRIVER = c.CDLL("libcuda.so.1")
except OSError:
    DRIVER = None


def call(name, *args):
    status = getattr(DRIVER, name)(
        *(c.c_uint64(a) if isinstance(a, int) else a for a in args)
    )
    assert status == 0, f"{name} failed with {status}"


def result(name, *args):
    """What a call writes through its first parameter."""
    out = c.c_uint64()
    call(name, c.byref(out), *args)
    return out.value


def use_gpu(ordinal):
    call("cuInit", 0)
    context = result("cuDevicePrimaryCtxRetain", ordinal)
    call("cuCtxSetCurrent", context)
    return context


class Managed(c.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("rank", c.c_int32),
        ("type", c.c_uint8 * 2),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.c_void_p),
        ("offset", c.c_uint64),
    )


# A capsule keeps only a pointer to its name.
VERSIONED, EXCHANGE = b"dltensor_versioned", b"dlpack_exchange_api"


def capsule(pointer, name):
    new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
    return new(("PyCapsule_New", c.pythonapi))(pointer, name, None)


class Array:
    """Has only the methods, as CuPy's and JAX's arrays do."""

    def __init__(self, values, gpu=0):
        self.host, self.gpu, self.streams = np.array(values), gpu, []
        self.address = result("cuMemAlloc_v2", self.host.nbytes)
        call(
            "cuMemcpyHtoDAsync_v2",
            self.address,
            self.host.ctypes.data,
            self.host.nbytes,
            0,
        )
        call("cuStreamSynchronize", 0)
        self.shape = (c.c_int64 * self.host.ndim)(*self.host.shape)
        dtype = ("iuf".index(self.host.dtype.kind), 8 * self.host.itemsize)
        self.managed = Managed(
            (1, 0),
            None,
            None,
            0,
            self.address,
            (2, gpu),
            self.host.ndim,
            dtype,
            1,
            self.shape,
        )

    def tolist(self, stream=0):
        """The elements after the work on `stream`."""
        call(
            "cuMemcpyDtoHAsync_v2",
            self.host.ctypes.data,
            self.address,
            self.host.nbytes,
            stream,
        )
        call("cuStreamSynchronize", stream)
        return self.host.tolist()

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream, max_version):
        self.streams.append(stream)
        return capsule(c.addressof(self.managed), VERSIONED)


@c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
def export(array, out):
    out[0] = c.addressof(array.managed)
    return 0


@c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))
def current_stream(_device_type, _gpu, out):
    out[0] = Tensor.stream
    return 0


# `DLPackExchangeAPI`, of version 1.0.
TABLE = (c.c_void_p * 7)(
    1,
    None,
    None,
    c.cast(export, c.c_void_p),
    None,
    None,
    c.cast(current_stream, c.c_void_p),
)


class Tensor(Array):
    """Has the exchange table and a current stream, as PyTorch's tensors do."""

    stream = 0
    __dlpack_c_exchange_api__ = capsule(c.addressof(TABLE), EXCHANGE)
