"""Devices, precision and processes: the part of a run that is not in its config."""

import os
import queue
import socket
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import check_cuda_p2p_ib_support

from advsynth.checks import unknown
from advsynth.errors import AdvsynthError, InputError
from advsynth.runs import usable_cores

PRECISIONS = {"fp32": "no", "bf16": "bf16", "fp16": "fp16"}
# The other processes wait while the main one computes depth or validates.
_TIMEOUT = timedelta(hours=6)

T = TypeVar("T")


def choose_precision(precision: str, device: torch.device) -> str:
    """``auto`` is bfloat16 where the hardware has it, else float16 on CUDA and float32 elsewhere."""
    if precision not in ("auto", *PRECISIONS):
        raise unknown("precision", precision, ["auto", *PRECISIONS])
    if precision == "fp16" and device.type != "cuda":
        raise InputError(f"fp16 needs a CUDA device; on the {device.type} use bf16 or fp32")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    # Older versions of torch do not tell.
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return "bf16" if device.type == "cpu" and capabilities.get("avx512_bf16") else "fp32"


def default_loader_workers(device: torch.device, processes: int) -> int:
    """None on the CPU, where the network uses every core; else the job's cores, divided among the processes."""
    return 0 if device.type == "cpu" else max(0, min(12, usable_cores() // processes - 1))


def make_accelerator(device: torch.device, precision: str) -> Accelerator:
    """An accelerator for this run, whatever earlier runs in this process used."""
    # Its state is a singleton that refuses another device or precision, and there is no public way to clear it.
    AcceleratorState._reset_state(reset_partial_state=True)
    if device.index is not None and device.type == "cuda":
        torch.cuda.set_device(device)
    waiting = InitProcessGroupKwargs(backend=None, timeout=_TIMEOUT)
    return Accelerator(cpu=device.type == "cpu", mixed_precision=PRECISIONS[precision], kwargs_handlers=[waiting])


def launched_processes() -> int | None:
    """How many processes ``accelerate launch`` or ``torchrun`` started, if this is one of them."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else None


def run_in_processes(
    job: Callable[..., T], count: int, device: torch.device, callbacks: Sequence[Callable[..., None]]
) -> T:
    """Run ``job(*callbacks)`` in `count` new processes that form a group over loopback, and return the first's result.

    The callbacks run in this process. If one fails, the others are stopped. An error of ours is raised here.
    """
    if device.type != "cpu" and (device != torch.device("cuda") or count > torch.cuda.device_count()):
        raise InputError(
            f"{count} processes need --device cpu, or --device cuda and as many GPUs ({torch.cuda.device_count()} "
            "here); choose which with CUDA_VISIBLE_DEVICES"
        )
    events = torch.multiprocessing.get_context("spawn").Queue()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (job, len(callbacks), count, device, Path(scratch, "rendezvous").as_uri(), events)
        group = torch.multiprocessing.start_processes(_process, arguments, count, join=False)
        try:
            results: dict[int, T] = {}
            while len(results) < count:
                try:
                    kind, index, values = events.get(timeout=0.5)
                except queue.Empty:
                    group.join(timeout=0)  # raises if a process has crashed
                    continue
                if kind == "failed":
                    raise values
                if kind == "finished":
                    results[index] = values
                else:
                    callbacks[index](*values)
            while not group.join():
                pass
            return results[0]
        finally:
            for process in group.processes:
                process.kill()
                process.join()


def _process(
    rank: int, job: Callable[..., Any], callbacks: int, count: int, device: torch.device, rendezvous: str, events: Any
) -> None:
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    if loopback:
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    if device.type == "cuda":
        torch.cuda.set_device(rank)
        if not check_cuda_p2p_ib_support():
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    # A rendezvous in a file opens no port for the purpose.
    backend = "nccl" if device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, rendezvous, _TIMEOUT, world_size=count, rank=rank)
    try:
        result = job(*(lambda *values, at=at: events.put(("call", at, values)) for at in range(callbacks)))
    except (AdvsynthError, OSError) as error:
        events.put(("failed", rank, error))
        # Leaving would break the others' connections, and their tracebacks could arrive before this message.
        if parent := torch.multiprocessing.parent_process():
            parent.join()
        return
    torch.distributed.destroy_process_group()
    events.put(("finished", rank, result))
