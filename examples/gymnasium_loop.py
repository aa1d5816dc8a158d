"""The Gymnasium environments: one link, then a batch that finds the best fixed MCS for each CQI.

python examples/gymnasium_loop.py
"""

import numpy as np

from ranpilot import envs

env = envs.make("mcs", speed_kmh=3, fading="diverse", slots=200)
observation, info = env.reset(seed=0)
env.action_space.seed(0)
rewards, truncated = [], False
while not truncated:
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    rewards.append(reward)
print(f"Random choices deliver {np.mean(rewards):.2f} bits a resource element.")

batch = envs.make_batch("mcs", 256, speed_kmh=3, fading="diverse", slots=1000)
observations, info = batch.reset(seed=0)
batch.action_space.seed(0)
cqi = np.zeros(batch.num_envs, dtype=int)
earned = np.zeros((16, batch.single_action_space.n))
for _ in range(1000):
    reported = batch.named(observations)["cqi"]  # NaN between reports
    cqi = np.where(np.isnan(reported), cqi, reported).astype(int)
    actions = batch.action_space.sample()
    observations, rewards, terminated, truncated, info = batch.step(actions)
    np.add.at(earned, (cqi, actions), rewards)
print("The best MCS for CQI 6, 9 and 12:", *earned.argmax(axis=1)[[6, 9, 12]])
