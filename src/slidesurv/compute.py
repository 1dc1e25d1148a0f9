"""Where work runs: the device, and one map over this machine or a Ray cluster."""

import ctypes
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from slidesurv.cluster import map_on_cluster
from slidesurv.errors import InputError

if TYPE_CHECKING:
    import torch

Task = TypeVar("Task")
Result = TypeVar("Result")


def resolve_device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(name)
    raise InputError(f"--device {name} is not on this machine. Use --device cpu or auto.")


def device_name(name: str) -> str:
    """The name of `resolve_device`'s answer, without importing torch where there can be no GPU."""
    if name == "cpu" or (name == "auto" and not _has_cuda_driver()):
        return "cpu"
    return str(resolve_device(name))


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def usable_cores() -> int:
    """The cores that this process may keep busy. Ray and joblib give a worker's share in OMP_NUM_THREADS."""
    import joblib

    cores = joblib.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share) or cores) if share.isdecimal() else cores


def map_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    ray: str | None = None,
    processes: int = 1,
    device: str = "auto",
) -> Iterator[Result]:
    """Run independent tasks, and yield each result as it is ready.

    On Ray, a task has a GPU to itself if the cluster has any and `device` is not cpu. A task whose
    worker dies is run again, so it must be safe to repeat.
    """
    if ray is not None and tasks:
        yield from map_on_cluster(function, tasks, address=ray, device=device)
    elif min(processes, len(tasks)) <= 1:
        yield from map(function, tasks)
    else:
        import joblib

        pool = joblib.Parallel(min(processes, len(tasks)), return_as="generator_unordered", batch_size=1)
        with warnings.catch_warnings():
            # joblib replaces a worker that has grown, as on a large slide. As an error, its warning hangs.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield from pool(joblib.delayed(function)(task) for task in tasks)
