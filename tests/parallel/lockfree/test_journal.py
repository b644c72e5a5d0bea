"""The ring buffer of changed indices from which `async` refreshes a rank's copy."""

import numpy as np

from hpcstruct.parallel.lockfree.asynchronous import _entries


def test_unseen_entries_come_in_order_until_the_ring_overwrites_them():
    ring = np.zeros(8, np.int32)
    for end in range(1, 30):
        ring[(end - 1) % 8] = end - 1
        for seen in range(end + 1):
            found = _entries(ring, seen, end, 1000)
            if end - seen > 8:
                assert found is None
            else:
                assert found.tolist() == list(range(seen, end))
