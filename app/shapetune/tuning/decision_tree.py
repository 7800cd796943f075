"""A small decision tree from a shape to a ranking, which a lock file and a C header carry.

tree = DecisionTree([Split(["M", "N"], limit=4096, otherwise=2), [0, 1], [1, 0]])
tree.ranking({"M": 17, "N": 64})  # [0, 1]
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Split:
    """A test of a shape. The next node follows if it holds, and the node at `otherwise` if not.

    With a `multiple`, the first of `names` must be a multiple of that. Otherwise the product of `names` over the
    product of `per` must be at most `limit`."""

    names: list[str]
    per: list[str] = field(default_factory=list)
    limit: float = 0.0
    multiple: int = 0
    otherwise: int = 0

    def holds(self, shape: Mapping[str, Any]) -> bool:
        if self.multiple:
            return not shape[self.names[0]] % self.multiple
        product, limit = 1.0, self.limit  # in floats and in this order, as a header's C has it
        for name in self.names:
            product *= shape[name]
        for name in self.per:
            limit *= shape[name]
        return product <= limit


@dataclass(frozen=True)
class DecisionTree:
    """A leaf has places in a list of candidates, the likeliest to be fastest first."""

    nodes: list[Split | list[int]]

    def __post_init__(self) -> None:
        splits = [(place, node) for place, node in enumerate(self.nodes) if isinstance(node, Split)]
        if not self.nodes or not all(node.names and place < node.otherwise < len(self.nodes) for place, node in splits):
            raise ValueError("each split of a tree must test a name, and lead to later nodes")

    def ranking(self, shape: Mapping[str, Any]) -> list[int]:
        place, node = 0, self.nodes[0]
        while isinstance(node, Split):
            place = place + 1 if node.holds(shape) else node.otherwise
            node = self.nodes[place]
        return node
