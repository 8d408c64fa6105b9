"""Device selection, and precision, thread and allocator settings."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from svae.errors import InputError


def select_device(device: str | torch.device | None = "auto") -> torch.device:
    """Resolve `device`. `auto` and `None` select CUDA or the CPU, since MPS has no fused GRU."""
    name = "auto" if device is None else str(device)
    gpu_count = torch.cuda.device_count()
    if name == "auto":
        if gpu_count and (error := get_cuda_error(torch.device("cuda"))):
            warnings.warn(f"Using the CPU, since CUDA does not work here: {error}", stacklevel=2)
            return torch.device("cpu")
        name = "cuda" if gpu_count else "cpu"

    counts = {"cuda": gpu_count, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available = [kind for kind, count in counts.items() if count]
    kind, _, index = name.partition(":")
    if kind not in available or (index and index not in map(str, range(counts[kind]))):
        raise InputError(
            f"There is no device {name!r} here. Choose auto, {' or '.join(available)}."
        )
    if kind == "cuda" and (error := get_cuda_error(torch.device(name))):
        raise InputError(f"CUDA does not work here: {error} Choose the device cpu.")
    return torch.device(name)


def get_cuda_error(device: torch.device) -> str | None:
    """Return the error of a test operation on `device`, such as an outdated driver, or None."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).splitlines()[0].rstrip(".") + "."
    return None


@contextmanager
def allow_tf32() -> Iterator[None]:
    """Allow float32 matrix products to use a GPU's tensor cores."""
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous)


@cache
def has_fast_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Emulation is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Disable torch's intra-op parallelism for the calling thread."""
    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def configure_allocator() -> None:
    """Make glibc reuse large blocks, which it would otherwise unmap and fault in at every step.

    The setting is process-wide, so only commands and the app call this, not library code.
    """
    if platform.libc_ver()[0] == "glibc":
        mmap_threshold, trim_threshold = -3, -1
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormals to zero. A trained model produces many, and they are slow on a CPU.

    The setting is thread-local, so combine it with `use_single_thread`.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure. MPS and the CPU have no type for it."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
