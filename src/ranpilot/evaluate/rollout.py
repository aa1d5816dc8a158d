"""What closed loops share: rolling a policy out over links, and driving a user's policy."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ranpilot.core.arrays import Columns, Ints, concatenate
from ranpilot.core.errors import InputError
from ranpilot.core.parallel import run_all
from ranpilot.core.policy import Policy
from ranpilot.core.study import Recipe, Study, World
from ranpilot.evaluate.own import OwnPolicy, blaming, fresh


class LoopStudy(Study):
    """A study whose units are simulated links, trips or cells, each with a channel keyed by its number."""

    units_per_piece = 16

    @abstractmethod
    def roll(self, policy: Policy, units: Ints) -> Columns:
        """Run a built-in policy on a few units, in a compiled loop."""

    @abstractmethod
    def world(self, units: Ints) -> World:
        """Return the same units for Python to drive."""

    def play(self, policy: Policy, units: Ints) -> Columns:
        """Roll a policy out, a few units to a core."""
        if isinstance(policy, OwnPolicy):
            world = self.world(units)
            with blaming(policy.name):
                return drive(world, fresh(policy.own))
        return in_pieces(lambda piece: self.roll(policy, piece), units, self.units_per_piece)

    def adopt(self, name: str, own: Any) -> Recipe:
        """Take an object with `decide(observation)`, and optionally `reset(n_links)` and `fit(world)`."""
        with blaming(name):
            sample = fresh(own)
        if not hasattr(sample, "decide"):
            raise InputError(
                f"The policy {name} has no decide(observation) method, which a closed loop needs."
            )

        def fit(units: Ints) -> Policy:
            agent = fresh(own)
            if hasattr(agent, "fit"):
                world = self.world(units)
                with blaming(name):
                    agent.fit(world)
            return OwnPolicy(name=name, own=agent)

        return Recipe(name=name, kind="learned", summary="Your own policy.", fit=fit)


def in_pieces(work: Callable[[Ints], Columns], units: Ints, size: int) -> Columns:
    """Run `work` on runs of at most `size` units, on all allowed cores, and join the results."""
    return concatenate(run_all(work, [units[start : start + size] for start in range(0, len(units), size)]))


def drive(world: World, agent: Any) -> Columns:
    """Let an agent decide for every link until time runs out, and return the outcome."""
    if hasattr(agent, "reset"):
        agent.reset(world.n_links)
    while not world.done:
        world.act(checked_action(world, agent.decide(world.observe())))
    return world.outcome()


def checked_action(world: World, action: Any) -> Ints:
    """Return a user's action as integers of shape (links, parts), or say what is wrong with it."""
    values = np.asarray(action)
    shape = (world.n_links, len(world.n_actions))
    if values.shape not in (shape, shape[:1] if shape[1] == 1 else shape) or values.dtype.kind not in "iufb":
        raise InputError(
            f"The action has shape {values.shape} and type {values.dtype}; give integers of shape {shape}."
        )
    values = values.reshape(shape)
    wrong = ~((values >= 0) & (values < world.n_actions) & (values == np.floor(values)))
    if wrong.any():
        link, part = np.argwhere(wrong)[0]
        raise InputError(
            f"The action for link {link} is {values[link, part]}; give a whole number from 0 to "
            f"{world.n_actions[part] - 1}."
        )
    return np.ascontiguousarray(values, dtype=np.int64)
