# Our settings were tuned after seeds 0-4 had been seen. Stock's never were.
seeds:
  acoff: &fresh [10, 11, 12, 13, 14]
  per_dqn: *fresh
  delayed_td3: *fresh
  ou_ddpg: *fresh
  others: 5

envs:
  CartPole-v1:
    steps: 50000
    algorithms: [dqn, qrdqn, per_dqn, acoff]
  Pendulum-v1:
    steps: 20000
    algorithms: [td3, ddpg, sac, tqc, delayed_td3, ou_ddpg, acoff]
  LunarLander-v3:
    steps: 100000
    algorithms: [dqn, per_dqn, acoff]
  MountainCar-v0:
    steps: 120000
    algorithms: [dqn, per_dqn, acoff]
  Acrobot-v1:
    steps: 100000
    algorithms: [dqn, per_dqn, acoff]
  # The zoo has tuned settings for the v4 MuJoCo envs only. Their warm-up takes a fifth of this
  # budget, but stock scores less with a shorter one.
  HalfCheetah-v4: &mujoco
    steps: 50000
    algorithms: [sac, td3, delayed_td3, acoff]
    episodes: 5
    final_episodes: 10
    # ACOff's entry is the preset, which was chosen with its seeds 10-19 known.
    seeds: {acoff: [60, 61, 62, 63, 64], delayed_td3: *fresh, others: 5}
  Hopper-v4: *mujoco
