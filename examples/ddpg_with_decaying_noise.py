"""DDPG in short bursts. Its wide, correlated noise finds the mountain's top, and then fades."""

from sb3_extras import OUDDPG

model = OUDDPG(
    "MlpPolicy",
    "MountainCarContinuous-v0",
    train_freq=4,
    gradient_steps=4,
    batch_size=128,
    n_steps=3,
    max_grad_norm={"qf": 1},
    noise_scale=2.5,
    noise_decay=5e-5,
    noise_floor=0.02,
    normalize_observations=True,
    policy_kwargs={"net_arch": [64, 64]},
    verbose=1,
).learn(50_000, log_interval=20)
