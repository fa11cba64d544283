"""A Dask scheduler and worker processes that can use no address but 127.0.0.1."""

import asyncio
import logging
import multiprocessing
import socket
import sys
from contextlib import closing, contextmanager

import torch

import tbio
import tbio.execution.device
import tests.interruption  # noqa: F401 (its fork server has PyTorch loaded)

HOST = "127.0.0.1"
# Dask serves HTTP even without a dashboard, by default on every interface.
_PRIVATE = {"host": HOST, "dashboard": False, "dashboard_address": f"{HOST}:0"}
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_TIMEOUT_SECONDS = 120
_logs = []


def _refuse_other_addresses(event, arguments):
    if _logs and event in ("socket.bind", "socket.connect", "socket.sendto"):
        sock, address = arguments
        if sock.family != socket.AF_UNIX and address[0] != HOST:
            # On import, urllib3 tries this to learn whether there is IPv6. It handles the error.
            if (event, address) != ("socket.bind", ("::1", 0)):
                with _logs[-1].open("a") as log:
                    print(event, address, file=log)
            raise RuntimeError(f"{event} {address}")


sys.addaudithook(_refuse_other_addresses)


@contextmanager
def restrict_to_loopback(log):
    """Stop this process before it uses another address, and note that in ``log``."""
    _logs.append(log)
    try:
        yield
    finally:
        _logs.pop()


def _run_server(pipe, directory, scheduler, version, has_gpu):
    async def serve():
        from distributed import Scheduler, Worker

        logging.getLogger("distributed").setLevel(logging.WARNING)
        if scheduler is None:
            server = Scheduler(port=0, **_PRIVATE)
        else:
            server = Worker(scheduler, nthreads=1, local_directory=str(directory), **_PRIVATE)
        async with server:
            pipe.send(server.address)
            await server.finished()

    tbio.__version__ = version
    if has_gpu:
        # The worker lists a GPU that fails its probe, so ``device=auto`` computes on the CPU.
        torch.cuda.device_count = lambda: 1
        tbio.execution.device.probe_gpu = lambda _: "a test has no GPU"
    with restrict_to_loopback(directory / "refused.txt"):
        asyncio.run(serve())


class LoopbackCluster:
    def __init__(self, directory):
        self.directory, self.processes, self.address = directory, {}, None
        self.address = self.start_process()

    def start_process(self, version=tbio.__version__, has_gpu=False):
        """Start the scheduler, or from then on a worker, and return its address."""
        parent_pipe, child_pipe = _FORK_CONTEXT.Pipe()
        arguments = child_pipe, self.directory, self.address, version, has_gpu
        process = _FORK_CONTEXT.Process(target=_run_server, args=arguments, daemon=True)
        process.start()
        child_pipe.close()
        assert parent_pipe.poll(_TIMEOUT_SECONDS)
        address = parent_pipe.recv()
        self.processes[address] = process
        return address

    def kill_process(self, address):
        process = self.processes.pop(address)
        process.kill()
        process.join()

    @property
    def workers(self):
        return [address for address in self.processes if address != self.address]

    def close(self):
        for address in reversed([*self.processes]):
            self.kill_process(address)


@contextmanager
def start_loopback_cluster(directory):
    """Yield a `LoopbackCluster`, and assert afterwards that it used no other address."""
    with (
        restrict_to_loopback(directory / "refused.txt"),
        closing(LoopbackCluster(directory)) as cluster,
    ):
        yield cluster
    assert not (directory / "refused.txt").exists()
