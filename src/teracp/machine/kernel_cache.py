"""Compiled kernels on disk: one sealed file for each variant, and no index.

Numba's own cache lists a function's variants in one index, which it writes without a lock and before the
code, so a race or a failed write can leave a variant with another's code. Here a file's name says which
variant it is, and its seal is a hash of its bytes and of all that they were compiled from. A file with
any other seal is compiled anew.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

SEAL_BYTES = hashlib.sha256().digest_size
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_VERSIONED = sys.stdlib_module_names | {"numba", "llvmlite", "numpy"}  # their versions stand for their code


def keep_on_disk(compiled: Any, function: Callable[..., Any], support: ModuleType) -> None:
    """Cache ``compiled``, Numba's ``function``. It rests on all of ``support``, even where it names none of it."""
    with contextlib.suppress(RuntimeError):  # Numba found no folder that can be written to
        compiled._cache = _SealedCache(function, support)


class _SealedCache(caching.FunctionCache):
    """Numba still chooses the folder, and turns machine code into bytes and back."""

    def __init__(self, function: Callable[..., Any], support: ModuleType) -> None:
        super().__init__(function)
        self._support = support

    @functools.cached_property
    def _constants(self) -> str:
        return _hash(_closed_over(self._py_func))

    @functools.cached_property
    def _origin(self) -> bytes:
        settings = (numba.config.BOUNDSCHECK, int(numba.config.OPT))
        return _hash([_VERSIONS, settings, _module_hash(self._support), self._py_func]).encode()

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = _hash([self._constants, str(signature), codegen.magic_tuple()])
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant[:24]}.kernel")

    def _seal(self, path: Path, code: bytes) -> bytes:
        return hashlib.sha256(self._origin + path.name.encode() + code).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba calls this before each compilation."""
        # Finished code needs only Numba's runtime. Its other start-up, which imports SciPy, is left to a compilation.
        rtsys.initialize(context)
        # Symbols are named after the function: without this, variants from two processes could share one.
        self._py_func.__qualname__ = f"{self._py_func.__code__.co_qualname}_{self._constants[:16]}"
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        seal, code = stored[:SEAL_BYTES], stored[SEAL_BYTES:]
        return self._impl.rebuild(context, pickle.loads(code)) if seal == self._seal(path, code) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        path = self._path(signature, result.codegen)
        code = serialize.dumps(self._impl.reduce(result))
        draft = path.with_suffix(f".{secrets.token_hex(4)}.tmp")
        with contextlib.suppress(OSError):  # the next process will compile it again
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._seal(path, code) + code)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def _hash(value: Any) -> str:
    return hashlib.sha256("\0".join(_describe(value, {})).encode()).hexdigest()


@functools.cache
def _module_hash(module: ModuleType) -> str:
    return _hash([value for name, value in vars(module).items() if not name.startswith("__")])


@functools.cache
def _file_hash(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # generated code has no file
        return ""


def _closed_over(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that some code mentions, in its inner functions too."""
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _mentioned(function: Any) -> list[Any]:
    """The globals that a function uses, and what it takes from those that are modules."""
    names = sorted(_names(function.__code__))
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in found if isinstance(value, ModuleType) and not _is_versioned(value.__name__)]
    return found + [vars(module)[name] for module in modules for name in names if name in vars(module)]


def _is_versioned(module: str) -> bool:
    return module.partition(".")[0] in _VERSIONED


def _describe(value: Any, seen: dict[int, int]) -> Iterator[str]:
    """Text that is the same in every process, and changes with anything that ``value`` could bring into a kernel.

    It covers the code as loaded and not only its file, which an upgrade may replace under a running process.
    """
    if not isinstance(value, ModuleType):
        value = inspect.unwrap(value)  # an intrinsic or another kernel, to its Python function
    parts: Any = ()
    if isinstance(value, ModuleType):
        yield value.__name__
    elif inspect.isfunction(value) or inspect.isclass(value):
        if id(value) in seen:
            yield f"again {seen[id(value)]}"
        elif _is_versioned(value.__module__ or ""):
            yield f"{value.__module__}.{value.__qualname__}"
        else:
            seen[id(value)] = len(seen)
            parts = _definition(value)
    elif isinstance(value, CodeType):
        parts = [value.co_qualname, value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, np.ndarray):
        parts = [value.dtype, value.shape, value.tobytes()]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, tuple | list):
        parts = value
    else:
        yield repr(value).partition(" at 0x")[0] if type(value) not in (str, bytes) else repr(value)
    yield f"{type(value).__name__} of {len(parts)}"
    for part in parts:
        yield from _describe(part, seen)


def _definition(value: Any) -> list[Any]:
    if inspect.isclass(value):
        return [value.__qualname__, *filter(inspect.isfunction, vars(value).values())]
    code = value.__code__
    return [_file_hash(code.co_filename), code, value.__defaults__, _closed_over(value), _mentioned(value)]
