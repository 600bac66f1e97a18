"""Trains the same block with tensor parallelism: each of two processes has half of the
heads and half of the MLP.

With two GPUs it uses NCCL. Otherwise it uses gloo on the loopback interface, and the
simulator.
"""

import os
import socket
import tempfile
from pathlib import Path
from typing import Any

import block
import torch
import torch.distributed as dist
from torch import Tensor

PROCESSES = 2
SHARDED = ("qkv", "attention_out", "gate_up", "down")


def all_reduced(x: Tensor) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class Share(torch.autograd.Function):
    """Every process uses this tensor, so its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return all_reduced(gradient)


class Gather(torch.autograd.Function):
    """The sum of every process's part."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return all_reduced(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def work(rank: int, rendezvous: str) -> None:
    has_gpus = torch.cuda.device_count() >= PROCESSES
    device = f"cuda:{rank}" if has_gpus else "cpu"
    if has_gpus:
        torch.cuda.set_device(rank)
    else:
        names = (name for _, name in socket.if_nameindex() if name.startswith("lo"))
        os.environ["GLOO_SOCKET_IFNAME"] = next(names)
    backend = "nccl" if has_gpus else "gloo"
    dist.init_process_group(backend, rendezvous, world_size=PROCESSES, rank=rank)

    weights = block.initial_weights(device)
    weights |= {name: weights[name].chunk(PROCESSES)[rank].clone() for name in SHARDED}
    losses = block.train(block.TIRX, weights, share=Share.apply, gather=Gather.apply)
    dist.destroy_process_group()
    if rank == 0:
        print(f"{PROCESSES} processes, by {backend}")
        block.compare(losses, device)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = Path(folder, "rendezvous").as_uri()
        torch.multiprocessing.spawn(work, (rendezvous,), PROCESSES)  # type: ignore[attr-defined,no-untyped-call]
