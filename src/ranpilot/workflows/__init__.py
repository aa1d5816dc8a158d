"""The verbs: compare, reproduce, simulate, predict, map, demo and sweep."""
