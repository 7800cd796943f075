"""Where candidates run in this process: one working copy of the arguments, set back before each run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shapetune.client import arrays
from shapetune.client.functions.arguments import Arguments, leaves

Observation = dict[str, Any]
STRUCTURE = "the list of what it gave back or left in its arguments"


class Stage:
    """`source` is only ever read."""

    def __init__(self, source: Arguments) -> None:
        self.source = source
        self._working = source.copy()
        self._working_arrays = {id(array): self._working.arrays[label] for label, array in source.arrays.items()}
        # (library, source bytes, working bytes, the source's arrays in them)
        self._blocks = []
        for block in source.blocks:
            library, first = block.library, block.members[0]
            twin = self._working_arrays[id(first)]
            start = library.address(twin) - (library.address(first) - block.start)
            self._blocks.append((library, block.raw, library.raw(twin, start, start + block.stop - block.start), block))
        self._written: set[int] = set()  # the blocks that some candidate has been seen to change
        self._has_other_state = source.has_other_state

    def ready(self) -> Arguments:
        for index in self._written:
            library, original, working, _ = self._blocks[index]
            library.assign(working, original)
        if self._has_other_state:
            self._working = self.source.around(self._working_arrays)
        return self._working

    def observe(self, run: Callable[[Arguments], Any]) -> Observation:
        """What a run returned, and each array argument after it. Those that it left alone are the source's own
        objects. The rest are valid only until the next run."""
        try:
            with np.errstate(all="ignore"):
                returned = dict(leaves(run(self.ready()), "result")) | self._working.contents()
        finally:
            changed = {
                i for i, (library, before, after, _) in enumerate(self._blocks) if not library.equal(before, after)
            }
            self._written |= changed
        touched = {id(member) for index in changed for member in self._blocks[index][3].members}
        after = {
            label: self._working_arrays[id(array)] if id(array) in touched else array
            for label, array in self.source.arrays.items()
        }
        return {STRUCTURE: tuple(returned), **after, **returned}

    def keep(self, label: str, value: Any) -> Any:
        """An observed value that later runs cannot change."""
        library = arrays.library_of(value)
        return library.copy(value) if library and value is not self.source.arrays.get(label) else value
