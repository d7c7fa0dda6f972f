"""A strict stand-in for CuPy and two GPUs, on NumPy.

It refuses more than CuPy does: any host array among an operation's arguments or indices, any implicit
read, and an array of another card. Every function, method and argument must exist in the real CuPy,
which imports without a GPU. It counts what is read back, runs out of memory, and notices a pinned
buffer that is refilled while its copy may be under way. Kernels run on the CPU, with bounds checked.
"""

import functools
import inspect
import re
import threading
import types
import weakref

import cupy as real
import numba
import numpy as np

_local, _lock = threading.local(), threading.RLock()


class Machine:
    """What a test may set, and what it may ask afterwards."""

    def __init__(self):
        self.capacity, self.hidden, self.tf32 = 1 << 33, 0, False  # hidden: bytes in use that the driver calls free
        self.used = self.peak = self.reads = self.numbers_read = 0
        self.cards_used, self.copy_streams, self.pinned = set(), set(), []
        self.staged = 0  # the most pinned bytes that one copy to the card was staged through
        self.pool_limit, self.uuids = 0, [b"first card's id.", b"second card's id"]


machine = Machine()
launches = {}  # by kernel: the types of the arguments that it was given


class OutOfMemoryError(MemoryError):
    pass


def _current():
    return getattr(_local, "card", 0)


def _release(owner, size):
    with _lock:
        owner.used -= size


def _wrap(value, given=()):
    """Results become card arrays. Those that are no view of an argument take memory."""
    if isinstance(value, tuple | list):
        return [_wrap(item, given) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = ndarray()
    array._host, array.device = np.asarray(value), Device(_current())
    root = _root(array._host)
    if viewed := [other for other in given if _root(other._host) is root]:
        array.device = viewed[0].device
        return array
    with _lock:
        if machine.used + machine.hidden + root.nbytes > machine.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {root.nbytes:,} bytes.")
        machine.used += root.nbytes
        machine.peak = max(machine.peak, machine.used)
        machine.cards_used.add(_current())
    weakref.finalize(root, _release, machine, root.nbytes)
    return array


def _root(array):
    return array if not isinstance(array.base, np.ndarray) else _root(array.base)


def _unwrap(value, seen):
    if isinstance(value, ndarray):
        seen.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed into work on the card")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, seen) for item in value)
    return value


def _run(function, *args, **options):
    seen = []
    args, options = _unwrap(args, seen), {key: _unwrap(value, seen) for key, value in options.items()}
    with np.errstate(all="ignore"):
        result = function(*args, **options)
    is_view = isinstance(result, np.ndarray) and _root(result) is _root(seen[0]._host) if seen else False
    if any(array.device.id != _current() for array in seen) and not is_view:
        raise RuntimeError("an array of another card than the current one")
    fresh = isinstance(result, np.ndarray) and not any(_root(result) is _root(array._host) for array in seen)
    if fresh and function not in (np.array, np.asarray, np.ndarray.astype):
        result = np.array(result, order="C", copy=None)  # CuPy does not follow the arguments' order
    return _wrap(result, seen)


def _read(array):
    with _lock:
        machine.reads += 1
        machine.numbers_read += array.size
    return array._host.copy()


@functools.cache
def _keywords(function):
    """The named arguments of one of CuPy's functions. Compiled ones state them in their first line."""
    if isinstance(function, real.ufunc):
        return {"out", "dtype"}
    try:
        names = set(inspect.signature(function).parameters)
    except ValueError:
        stated = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        names = {part.split("=")[0].split()[-1] for part in stated.split(",")}
    return names | {"dtype"} if function is real.einsum else names


def _checked(theirs, ours):
    def call(*args, **options):
        assert set(options) <= _keywords(theirs), f"CuPy's {theirs.__name__} does not take {set(options)}"
        return _run(ours, *args, **options)

    return call


def _function(name, module=()):
    theirs, ours = (functools.reduce(getattr, [*module, name], library) for library in (real, np))
    return _checked(theirs, ours)


def _matmul(a, b):
    if not isinstance(b, ndarray):
        raise TypeError("a host array was mixed into work on the card")
    if max(a.ndim, b.ndim) > 2 or not all(x.flags.c_contiguous or x.flags.f_contiguous for x in (a, b)):
        a, b = (_run(np.ascontiguousarray, x) for x in (a, b))  # as CuPy does, which takes memory
    if machine.tf32 and a.dtype == b.dtype == np.float32:
        a, b = (_wrap((x._host.view(np.uint32) >> 13 << 13).view(np.float32)) for x in (a, b))
    return _run(np.matmul, a, b)


class ndarray:
    __array_priority__, __hash__, __matmul__ = 100, None, _matmul

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(f"CuPy's arrays have no {name}")
        if name in ("T", "mT"):
            return _run(lambda array: getattr(array, name), self)
        if not callable(getattr(self._host, name)):
            return getattr(self._host, name)
        if name in ("item", "tolist"):
            return getattr(_read(self), name)
        return functools.partial(_checked(getattr(real.ndarray, name), getattr(np.ndarray, name)), self)

    def __array__(self, *_, **__):
        raise TypeError("an implicit read from the card")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        assert method == "__call__" and ufunc is not np.matmul
        return _function(ufunc.__name__)(*args, **options)

    def __array_function__(self, function, _, args, options):
        assert function not in (np.nonzero, np.flatnonzero, np.unique), "the result's size is a hidden read"
        return _function(function.__name__, function.__module__.split(".")[1:])(*args, **options)

    def __getitem__(self, key):
        keys = key if isinstance(key, tuple) else (key,)
        assert not any(getattr(part, "dtype", None) == np.bool_ for part in keys), "a mask is a hidden read"
        return _run(lambda array, keys: array[keys if any(k is ... for k in keys) else (*keys, ...)], self, keys)

    def __setitem__(self, key, value):
        _run(np.ndarray.__setitem__, self, key, value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[place] for place in range(len(self)))

    def __dlpack__(self):
        return self

    def get(self):
        return _read(self)

    def set(self, source, stream=None):
        assert (source.shape, source.dtype) == (self.shape, self.dtype) and source.flags.c_contiguous
        if stream is None:  # a copy that is over when the call returns
            assert self.device.id == _current()
            self._host[...] = source
            return
        assert any(np.may_share_memory(source, buffer) for buffer in machine.pinned), "not from a pinned buffer"
        assert stream is get_current_stream() and stream.card == self.device.id == _current()
        self._host[...] = source
        stream.copies.append((source, source.tobytes()))
        machine.copy_streams.add(stream)


for _name in ("float", "int", "bool"):
    setattr(ndarray, f"__{_name}__", lambda self, name=_name: getattr(_read(self), f"__{name}__")())
for _name in ["add", "sub", "mul", "truediv", "pow", "xor", "and", "or", "rshift"]:
    for _method in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(
            ndarray, _method, functools.partialmethod(lambda self, f, x: _run(f, self, x), getattr(np.ndarray, _method))
        )
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"]:
    setattr(ndarray, f"__{_name}__", lambda *args, name=_name: _run(getattr(np.ndarray, f"__{name}__"), *args))


def array(given, dtype=None, order="K"):
    if isinstance(given, ndarray):
        return _run(np.array, given, dtype, order=order)
    assert isinstance(given, np.ndarray), "only an array is copied to the card"
    machine.staged = max(machine.staged, 1 << (given.nbytes - 1).bit_length())
    return _wrap(np.array(given, dtype, order=order))


def asarray(given, dtype=None):
    return _run(np.asarray, given, dtype) if isinstance(given, ndarray) else array(given, dtype)


def empty(shape, dtype=float):
    """Filled with what would spoil any result that used it."""
    return _wrap(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype))


def from_dlpack(given):
    return given.__dlpack__()


def dot(x, y):
    assert x.ndim == y.ndim == 1 and x.flags.c_contiguous and y.flags.c_contiguous and x.dtype == y.dtype
    assert x.dtype.kind == "f" and x.size < 2**31
    return _run(lambda x, y: np.multiply(x, y).sum(), x, y)


class Device:
    def __init__(self, id):
        self.id = id

    def __enter__(self):
        self._before, _local.card = _current(), self.id

    def __exit__(self, *_):
        _local.card = self._before


class Stream:
    def __init__(self):
        self.card, self.copies = _current(), []

    def __enter__(self):
        assert self.card == _current()
        self._before, _local.stream = get_current_stream(), self

    def __exit__(self, *_):
        _local.stream = self._before

    def synchronize(self):
        copies, self.copies = self.copies, []
        assert all(buffer.tobytes() == sent for buffer, sent in copies), "a buffer changed during its copy"


_DEFAULT_STREAM = Stream()


def get_current_stream():
    return getattr(_local, "stream", _DEFAULT_STREAM)


def PinnedMemory(size):
    machine.pinned.append(np.empty(size, np.uint8))
    return machine.pinned[-1]


def PinnedMemoryPointer(memory, offset):
    return memory[offset:].data


def rawkernel():
    def compiled(function):
        run = numba.njit(function, boundscheck=True)

        def launch(grid, block, args):
            assert grid[0] > 0 and block[0] <= 1024
            assert all(a.ndim == 1 and a.flags.c_contiguous for a in args if not isinstance(a, np.generic))
            constants = tuple(inspect.getclosurevars(function).nonlocals.items())
            launches[function.__name__, constants, tuple((a.dtype.name, a.ndim) for a in args)] = True
            _run(run, *args)

        return launch

    return compiled


def _module(name, **members):
    """Only of members that the real one has."""
    theirs, module = (
        functools.reduce(getattr, name.split(".")[1:], __import__(name.split(".")[0])),
        types.ModuleType(name),
    )
    assert all(hasattr(theirs, member) for member in members), name
    vars(module).update(members)
    return module


def _pool():
    return types.SimpleNamespace(
        free_all_blocks=lambda: None, get_limit=lambda: machine.pool_limit, total_bytes=lambda: machine.used
    )


def modules():
    """To put in ``sys.modules``."""
    import cupyx.jit  # noqa: F401

    runtime = _module(
        "cupy.cuda.runtime",
        getDeviceCount=lambda: 2,
        getDevice=_current,
        getDeviceProperties=lambda number: {"uuid": machine.uuids[number]},
        memGetInfo=lambda: (machine.capacity - machine.used, machine.capacity),
    )
    cuda = _module(
        "cupy.cuda",
        runtime=runtime,
        memory=_module("cupy.cuda.memory", OutOfMemoryError=OutOfMemoryError),
        **{
            member.__name__: member
            for member in (Device, Stream, get_current_stream, PinnedMemory, PinnedMemoryPointer)
        },
    )
    made = ("zeros", "ones", "full", "eye", "arange", "ascontiguousarray", "argsort", "searchsorted")
    top = _module(
        "cupy",
        cuda=cuda,
        get_default_memory_pool=_pool,
        get_default_pinned_memory_pool=_pool,
        **{member.__name__: member for member in (ndarray, array, asarray, empty, from_dlpack)},
        **{name: _function(name) for name in made},
    )
    # One thread runs every item of a kernel's grid-stride loop.
    jit = _module("cupyx.jit", rawkernel=rawkernel, grid=numba.njit(lambda _: 0), gridsize=numba.njit(lambda _: 1))
    cublas = types.SimpleNamespace(dot=dot)  # the real one needs cuBLAS to be imported
    return {"cupy": top, "cupy.cublas": cublas, "cupyx": _module("cupyx", jit=jit)}


MODULES = modules()
