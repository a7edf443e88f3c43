"""TD3 with 50 updates every 50 steps, and an observation normaliser that is saved with it."""

from sb3_extras import DelayedTD3

model = DelayedTD3(
    "MlpPolicy",
    "Pendulum-v1",
    learning_rate=1e-3,
    qf_learning_rate=1e-3,
    tau=0.005,
    train_freq=50,
    gradient_steps=50,
    random_steps=10_000,
    learning_starts=1_000,
    batch_size=100,
    normalize_observations=True,
    verbose=1,
).learn(20_000, log_interval=10)
model.save("td3_in_bursts")
