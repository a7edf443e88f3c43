# RL Zoo settings for OUDDPG. Arguments that an entry leaves out keep the class's defaults.

# Carried over: the preset.
default:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Tuned.
Pendulum-v1:
  n_timesteps: 20_000
  policy: MlpPolicy
  learning_rate: lin_1e-3
  qf_learning_rate: lin_3e-3
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  learning_starts: 500
  n_steps: 1
  noise_decay: 4.0e-5
  policy_kwargs: {net_arch: {pi: [64, 64], qf: [128, 128]}}

# Tuned. Wide noise finds the goal, and then fades.
MountainCarContinuous-v0:
  n_timesteps: 30_000
  policy: MlpPolicy
  batch_size: 128
  noise_scale: 2.5
  noise_decay: 5.0e-5
  policy_kwargs: {net_arch: [64, 64]}

# Carried over from the zoo's DDPG settings, with the class's own noise.
LunarLanderContinuous-v3:
  n_timesteps: 300_000
  policy: MlpPolicy
  gamma: 0.98
  buffer_size: 200_000
  learning_starts: 10_000
  n_steps: 1
  policy_kwargs: {net_arch: [400, 300]}

# Carried over: the preset, which walks within 50k steps.
BipedalWalker-v3:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Carried over from the zoo's DDPG settings, with the class's own noise.
BipedalWalkerHardcore-v3:
  n_timesteps: 10_000_000
  policy: MlpPolicy
  learning_rate: lin_7e-4
  learning_starts: 10_000
  n_steps: 1
  policy_kwargs: {net_arch: [400, 300]}

# Carried over: the preset, which was ahead early in a run on the v4 env.
HalfCheetah-v4: &strong
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Carried over: the preset, which was ahead early in a run on the v4 env.
Ant-v4:
  <<: *strong

# Carried over: the preset, which was ahead early in a run on the v4 env.
Walker2d-v4:
  <<: *strong

# Carried over: the preset, which was ahead early in a run on the v4 env.
HalfCheetah-v5:
  <<: *strong

# Carried over: the preset, which was ahead early in a run on the v4 env.
Ant-v5:
  <<: *strong

# Carried over: the preset, which was ahead early in a run on the v4 env.
Walker2d-v5:
  <<: *strong

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Hopper-v4: &mujoco
  n_timesteps: 1_000_000
  policy: MlpPolicy
  learning_starts: 10_000
  n_steps: 1
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Humanoid-v4:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Swimmer-v4:
  <<: *mujoco
  gamma: 0.9999

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Hopper-v5:
  <<: *mujoco

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Humanoid-v5:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's DDPG settings for v4, with the class's own noise.
Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999
