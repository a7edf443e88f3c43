"""Prioritized double DQN that explores with held actions and has a softly updated target."""

from sb3_extras import PERDQN

model = PERDQN(
    "MlpPolicy",
    "MountainCar-v0",
    learning_rate="lin_1e-3",
    learning_starts=1_000,
    batch_size=32,
    gamma=0.95,
    n_steps=1,
    train_freq=5,
    target_update_interval=5,
    tau=1e-3,
    max_grad_norm=None,
    max_grad_value=1,
    action_repeat=4,
    verbose=1,
).learn(300_000, log_interval=100)
