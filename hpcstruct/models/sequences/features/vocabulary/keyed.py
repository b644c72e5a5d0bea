"""The features of some data as 64-bit keys, before a vocabulary has given them rows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array, Tree

NO_VALUES = np.zeros(0, np.float32)
_ONE_TEMPLATE = np.zeros(1, np.int64)


class Keyed(NamedTuple):
    """Site s has the cells starts[s]:starts[s + 1], and each cell has an entry for each template.

    Entry `c * templates + t` has the key `keys[bases[t] + ids[groups[t], c]]`. Templates that read
    the same word are one group and share their ids, so most work is done once for each distinct
    word. A key may be listed twice, or serve no entry.
    """

    starts: Array  # int64 [sites + 1]
    ids: Array  # int32 [groups, cells]
    groups: Array  # int64 [templates]
    bases: Array  # int64 [templates]
    keys: Array  # uint64
    values: Array  # float32 [cells], or empty if every value is 1
    origins: Callable[[Array], Tree]  # given some entries, returns their features' origins

    @classmethod
    def listed(
        cls, starts: Array, ids: Array, keys: Array, values: Array, origins: Callable[[Array], Tree]
    ) -> Self:
        """Features that the data lists itself, one in each cell."""
        return cls(starts, ids[None], _ONE_TEMPLATE, _ONE_TEMPLATE, keys, values, origins)

    @property
    def entry_count(self) -> int:
        return self.ids.shape[1] * len(self.groups)

    def entry_keys(self) -> Array:
        """Uint64 [cells, templates]."""
        return self.keys[self.bases + self.ids[self.groups].T]

    def of_cells(self, starts: Array, cells: Array) -> Self:
        """New sites, which `starts` cuts from these cells."""
        count = max(len(self.groups), 1)
        return self._replace(
            starts=starts,
            ids=self.ids.take(cells, axis=1),
            values=self.values[cells] if len(self.values) else self.values,
            origins=lambda some: self.origins(cells[some // count] * count + some % count),
        )
