"""Streets as a directed graph in which every node can be reached from every other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from ranpilot.core.arrays import Array
from ranpilot.core.figures import Bounds

_SAME_NODE_DECIMALS = 1


@dataclass(frozen=True, eq=False)
class Streets:
    """Straight, directed edges between nodes. A two-way street has an edge each way.

    Attributes
    ----------
    xy_m
        Nodes, of shape (n_nodes, 2): junctions and the bends between them.
    edges
        The nodes that each edge leaves and reaches, of shape (n_edges, 2).
    limit_mps
        Speed limits, of shape (n_edges,); NaN where none is known.
    """

    xy_m: Array
    edges: Array
    limit_mps: Array

    @classmethod
    def from_lines(
        cls, lines: Array, one_way: Array | None = None, limit_mps: Array | None = None
    ) -> "Streets":
        """Return the largest connected network of line strings, which join where they share a vertex.

        `one_way` is 1 for a line that is driven only forwards, -1 only backwards, and 0 both ways.
        """
        vertices_m, line = shapely.get_coordinates(lines, return_index=True)
        xy_m, node = np.unique(vertices_m.round(_SAME_NODE_DECIMALS), axis=0, return_inverse=True)
        joined = (line[1:] == line[:-1]) & (node[1:] != node[:-1])
        pairs, line = np.column_stack([node[:-1], node[1:]])[joined], line[1:][joined]
        way = np.zeros(len(line)) if one_way is None else one_way[line]
        limits = np.full(len(line), np.nan) if limit_mps is None else limit_mps[line]
        edges, first = np.unique(
            np.vstack([pairs[way >= 0], pairs[way <= 0, ::-1]]), axis=0, return_index=True
        )
        return cls(xy_m, edges, np.append(limits[way >= 0], limits[way <= 0])[first])._largest_part()

    def _largest_part(self) -> "Streets":
        _, part = connected_components(self.graph, connection="strong")
        kept = part == np.bincount(part).argmax()
        inside = kept[self.edges].all(axis=1)
        return Streets(self.xy_m[kept], (np.cumsum(kept) - 1)[self.edges[inside]], self.limit_mps[inside])

    @cached_property
    def length_m(self) -> Array:
        """The length of each edge."""
        return np.hypot(*(self.xy_m[self.edges[:, 1]] - self.xy_m[self.edges[:, 0]]).T)

    @cached_property
    def graph(self) -> csr_array:
        """Edge lengths as a sparse matrix for `scipy.sparse.csgraph`."""
        return csr_array((self.length_m, tuple(self.edges.T)), shape=(len(self.xy_m),) * 2)

    @cached_property
    def links(self) -> Array:
        """The pairs of neighbouring nodes, each once whatever its direction, of shape (n_links, 2)."""
        return np.unique(np.sort(self.edges, axis=1), axis=0)

    @property
    def total_m(self) -> float:
        """The length of all streets, each counted once."""
        return float(np.hypot(*np.diff(self.xy_m[self.links], axis=1)[:, 0].T).sum())

    @property
    def bounds(self) -> Bounds:
        """The box around all nodes."""
        (west, south), (east, north) = self.xy_m.min(axis=0), self.xy_m.max(axis=0)
        return west, south, east, north

    @cached_property
    def is_junction(self) -> Array:
        """Whether three or more streets meet at each node."""
        return np.bincount(self.links.ravel(), minlength=len(self.xy_m)) >= 3

    def route(self, start: int, end: int) -> Array:
        """Return the nodes of the shortest way from one node to another, both included."""
        _, before = dijkstra(self.graph, indices=start, return_predecessors=True)
        nodes = [end]
        while nodes[-1] != start:
            nodes.append(before[nodes[-1]])
        return np.array(nodes[::-1])

    def lines(self) -> list[Array]:
        """Return the streets as lines from junction to junction, each of shape (n, 2)."""
        merged = shapely.line_merge(shapely.multilinestrings(self.xy_m[self.links]))
        return [shapely.get_coordinates(line) for line in shapely.get_parts(merged)]
