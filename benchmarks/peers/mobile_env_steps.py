"""Times mobile-env's large scenario under random actions. Runs in the peer's own environment."""

import json
import sys
import time

import gymnasium
import mobile_env  # noqa: F401  (registers the scenarios)

n_steps = json.loads(sys.argv[1])
env = gymnasium.make("mobile-large-central-v0")
env.reset(seed=0)
env.action_space.seed(0)
actions = [env.action_space.sample() for _ in range(n_steps)]
started = time.process_time()
for action in actions:
    _, _, terminated, truncated, _ = env.step(action)
    if terminated or truncated:
        env.reset()
cpu_s = time.process_time() - started
print(json.dumps({"cells": env.unwrapped.NUM_STATIONS, "vehicles": env.unwrapped.NUM_USERS, "cpu_s": cpu_s}))
