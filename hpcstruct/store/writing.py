"""Writing the blocks' encoded examples end to end, one npy file for each array.

Every rank writes its own block. Two nodes must never write into one page of a file, since NFS
would lose one of the writes. So a rank writes only whole chunks, and rank 0 joins their edges.
Every job writes the same bytes to the same places, so a late write of a suspended job is harmless.
"""

import io
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcstruct.core.errors import Stopped
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.hdf5 import crc32
from hpcstruct.store.dealing import Dealer
from hpcstruct.store.scratch import Scratch

CHUNK_BYTES = 1 << 16
"""The unit of writing and of checksums."""
HEADER_BYTES = 128
SECONDS_BETWEEN_SAVES = 30.0

_Edges = tuple[bytes, list[int], bytes]
"""The bytes before a block's whole chunks, those chunks' checksums, and the bytes after them."""


def counted_by(name: str) -> str | None:
    """If the array holds running totals, the array whose length is their last."""
    return name.removesuffix("bounds") + "rows" if name.endswith("_bounds") else None


def file_of(folder: Path, key: str, name: str) -> Path:
    return folder / f"{key}.{name}.npy"


def write_examples(
    key: str,
    count: int,
    encode: Callable[[int], Examples],
    folder: Path,
    scratch: Scratch,
    dealer: Dealer,
) -> Tree:
    """Collective. Encode so many blocks, going on from any that a stopped job had written.

    Returns, on rank 0, each array's `dtype`, `shape` and `checksums`.
    """
    writer = _Writer(key, folder, scratch, dealer)
    dealer.progress.begin(f"encoding {key}", count, "blocks")
    saved = time.monotonic()
    try:
        while writer.done < count:
            dealer.progress.update(writer.done)
            writer.write_round(count, encode)
            if dealer.team.broadcast(time.monotonic() - saved > SECONDS_BETWEEN_SAVES):
                writer.save()
                saved = time.monotonic()
            dealer.team.together(dealer.heed_stop)
    except Stopped:
        writer.save()
        raise
    writer.save()
    with dealer.in_step():
        return writer.finish() if dealer.team.is_root else {}


class _Writer:
    """All ranks know the arrays' `shapes`. Only rank 0 has their checksums and unwritten tails."""

    def __init__(self, key: str, folder: Path, scratch: Scratch, dealer: Dealer) -> None:
        self._key, self._folder, self._dealer, self._team = key, folder, dealer, dealer.team
        self._scratch = scratch
        saved = self._team.on_root(self._saved) or {"done": 0, "sites": 0, "arrays": {}}
        self._tails = {name: each.pop("tail").tobytes() for name, each in saved["arrays"].items()}
        self._checksums = {n: each.pop("checksums").tolist() for n, each in saved["arrays"].items()}
        saved = self._team.broadcast(saved)
        self.done, self._sites, self._arrays = saved["done"], saved["sites"], saved["arrays"]

    def write_round(self, count: int, encode: Callable[[int], Examples]) -> None:
        team, number = self._team, self.done + self._team.rank
        with self._dealer.in_step():
            examples = encode(number) if number < count else {}
        shapes = {name: (each.dtype.str, each.shape) for name, each in examples.items()}
        blocks = team.gather_to_all((shapes, int(examples["offsets"][-1]) if examples else 0))
        with self._dealer.in_step():
            if not self._arrays:
                self._begin(blocks[0][0])
        edges = {}
        with self._dealer.in_step():
            for rank, (shapes, sites) in enumerate(blocks):
                if rank == team.rank:
                    edges = {name: self._write(name, array) for name, array in examples.items()}
                for name, (_, shape) in shapes.items():
                    self._arrays[name]["shape"][0] += shape[0] - _has_totals(name)
                self._sites += sites
        all_edges = team.gather(edges)
        with self._dealer.in_step():
            for each in all_edges:
                for name, parts in each.items():
                    self._join(name, parts)
        self.done = min(self.done + team.size, count)

    def save(self) -> None:
        """Record the blocks that are done, once every node has synced what it wrote of them."""
        with self._dealer.in_step():
            if self._team.is_node_leader:
                sync_files(self._folder)
        with self._dealer.in_step():
            if self._team.is_root:
                tails = {n: {"tail": np.frombuffer(t, np.uint8)} for n, t in self._tails.items()}
                arrays = {name: each | tails[name] for name, each in self._described().items()}
                progress = {"done": self.done, "sites": self._sites, "arrays": arrays}
                self._scratch.put_tree(f"{self._key}.written", progress)

    def finish(self) -> Tree:
        for name, each in self._arrays.items():
            self._write_tail(name)
            header = io.BytesIO()
            fields = {"descr": each["dtype"], "fortran_order": False, "shape": tuple(each["shape"])}
            np.lib.format.write_array_header_1_0(header, fields)
            assert header.tell() == HEADER_BYTES
            self._write_at(name, 0, header.getvalue())
        sync_files(self._folder)
        return self._described()

    def _described(self) -> Tree:
        return {
            name: each | {"checksums": np.array(self._checksums[name], np.uint32)}
            for name, each in self._arrays.items()
        }

    def _saved(self) -> Tree | None:
        saved = self._scratch.get_tree(f"{self._key}.written")
        files = (file_of(self._folder, self._key, name) for name in (saved or {}).get("arrays", ()))
        return saved if all(map(Path.exists, files)) else None

    def _begin(self, shapes: dict[str, tuple[str, tuple[int, ...]]]) -> None:
        """Running totals start with one 0, and every block then adds its own without the 0."""
        for name, (dtype, shape) in shapes.items():
            self._arrays[name] = {"dtype": dtype, "shape": [int(_has_totals(name)), *shape[1:]]}
            self._tails[name], self._checksums[name] = bytes(self._end(name)), []
            if self._team.is_root:
                # A new file, since another job may have mapped the old one. It is made among the
                # scratch files, so that a job that has lost its lease cannot replace any.
                (new := self._scratch.folder / "new").touch()
                new.replace(file_of(self._folder, self._key, name))

    def _end(self, name: str) -> int:
        each = self._arrays[name]
        return HEADER_BYTES + int(np.prod(each["shape"])) * np.dtype(each["dtype"]).itemsize

    def _write(self, name: str, array: Array) -> _Edges:
        if _has_totals(name):
            counted = counted_by(name)
            array = array[1:] + (self._arrays[counted]["shape"][0] if counted else self._sites)
        array = np.ascontiguousarray(array, self._arrays[name]["dtype"])
        data, start = array.reshape(-1).view(np.uint8).data, self._end(name)
        low = min(-start % CHUNK_BYTES, len(data))
        high = len(data) - (len(data) - low) % CHUNK_BYTES
        self._write_at(name, start + low, data[low:high])
        checksums = [crc32(data[at : at + CHUNK_BYTES]) for at in range(low, high, CHUNK_BYTES)]
        return bytes(data[:low]), checksums, bytes(data[high:])

    def _join(self, name: str, edges: _Edges) -> None:
        head, checksums, tail = edges
        self._tails[name] += head
        if len(self._tails[name]) == CHUNK_BYTES:
            self._write_tail(name)
        self._checksums[name] += checksums
        self._tails[name] += tail

    def _write_tail(self, name: str) -> None:
        """The first chunk leaves out the header, which is written last."""
        checksums, tail = self._checksums[name], self._tails[name]
        skipped = 0 if checksums else HEADER_BYTES
        self._write_at(name, len(checksums) * CHUNK_BYTES + skipped, tail[skipped:])
        checksums.append(crc32(tail[skipped:]))
        self._tails[name] = b""

    def _write_at(self, name: str, place: int, data: bytes | memoryview) -> None:
        """Closing the file is what makes NFS show the data to other nodes."""
        if len(data):
            with open(file_of(self._folder, self._key, name), "r+b") as file:
                file.seek(place)
                file.write(data)


def _has_totals(name: str) -> bool:
    return name == "offsets" or counted_by(name) is not None


def sync_files(folder: Path) -> None:
    for path in (*folder.glob("*.npy"), *folder.glob("*.h5")):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
