"""Gymnasium environments on the closed loops' own simulator steps. They need the extra `gym`.

>>> from ranpilot import envs
>>> env = envs.make("mcs", speed_kmh=30, slots=200)
>>> observation, info = env.reset(seed=1)
>>> env.action_space
Discrete(29)
"""

try:
    from ranpilot.envs.adapters import BatchEnv, LinkEnv, make, make_batch, register
    from ranpilot.envs.episodes import as_vector
except ModuleNotFoundError as error:
    if error.name == "gymnasium":
        error.add_note("The environments need Gymnasium. Install it with: pip install gymnasium")
    raise

__all__ = ["BatchEnv", "LinkEnv", "as_vector", "make", "make_batch", "register"]
