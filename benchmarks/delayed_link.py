"""Two hosts in network namespaces, joined by a link that delays its packets. It needs root.

Not every kernel has netem, so a process of ours holds each packet between two TUN devices.
"""

import collections
import contextlib
import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import time
from collections.abc import Iterator

DEVICE = "delayed"
ENVIRONMENT = {"MPIR_CVAR_NUM_CLIQUES": "2", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": DEVICE}
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_MTU = 60_000


@contextlib.contextmanager
def delayed_hosts(seconds: float) -> Iterator[list[str]]:
    """The namespaces' names. Each direction takes `seconds` longer."""
    hosts, devices = [f"hpcstruct-{os.getpid()}-{number}" for number in (1, 2)], []
    with contextlib.ExitStack() as cleanup:
        for number, host in enumerate(hosts, 1):
            _ip(f"netns add {host}")
            cleanup.callback(_ip, f"netns delete {host}")
            devices.append(os.open("/dev/net/tun", os.O_RDWR))
            cleanup.callback(os.close, devices[-1])
            request = struct.pack("16sH", DEVICE.encode(), _TUN_WITHOUT_HEADER)
            fcntl.ioctl(devices[-1], _TUNSETIFF, request)
            _ip(f"link set {DEVICE} netns {host}")
            _ip(f"-n {host} address add 192.0.2.{number}/24 dev {DEVICE}")
            _ip(f"-n {host} link set {DEVICE} mtu {_MTU} up")
            _ip(f"-n {host} link set lo up")
        relay = multiprocessing.get_context("fork").Process(target=_relay, args=(devices, seconds))
        relay.start()
        cleanup.callback(relay.join)
        cleanup.callback(relay.terminate)
        yield hosts


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def _relay(devices: list[int], seconds: float) -> None:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # The ranks keep both cores busy.
    held: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        wait = max(held[0][0] - time.perf_counter(), 0) if held else None
        for device in select.select(devices, [], [], wait)[0]:
            other = devices[1 - devices.index(device)]
            held.append((time.perf_counter() + seconds, other, os.read(device, _MTU)))
        while held and held[0][0] <= time.perf_counter():
            os.write(*held.popleft()[1:])
