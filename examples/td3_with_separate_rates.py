"""TD3 on the pendulum, with a slow actor, fast critics and two updates every two steps."""

import numpy as np
from stable_baselines3.common.noise import NormalActionNoise

from sb3_extras import DelayedTD3

# Noise is given in [-1, 1]. The pendulum's torque spans [-2, 2], so 0.05 here is 0.1 there.
model = DelayedTD3(
    "MlpPolicy",
    "Pendulum-v1",
    learning_rate=1e-4,
    qf_learning_rate=1e-3,
    tau=0.01,
    train_freq=2,
    gradient_steps=2,
    random_steps=500,
    learning_starts=128,
    buffer_size=50_000,
    batch_size=128,
    action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.05)),
    target_policy_noise=0.1,
    target_noise_clip=0.25,
    policy_kwargs={"net_arch": [128, 128]},
    verbose=1,
).learn(20_000, log_interval=10)
