# Tasks that each class must solve. The last needs `pip install minatar`.
seeds: [700, 701, 702]
evaluations: 1
episodes: 10
final_episodes: 10
first_episode_seed: 10000

checks:
  acoff-pendulum: &pendulum
    {algorithm: acoff, zoo: false, env: Pendulum-v1, steps: 10000, bar: -250}
  acoff-pendulum-x100: {<<: *pendulum, settings: {training_reward_factor: 100}}
  acoff-pendulum-x0.01: {<<: *pendulum, settings: {training_reward_factor: 0.01}}
  acoff-cartpole: {algorithm: acoff, zoo: false, env: CartPole-v1, steps: 50000, bar: 475}
  acoff-acrobot:
    algorithm: acoff
    zoo: false
    env: Acrobot-v1
    steps: 50000
    bar: -100
    seeds: &more [700, 701, 702, 703, 704, 705, 706]  # Where single runs vary most.
  acoff-ten-of-five:
    {algorithm: acoff, zoo: false, env: sb3_extras/TenOfFive-v0, steps: 20000, bar: 0.9}
  acoff-lunarlander: {algorithm: acoff, env: LunarLander-v3, steps: 200000, bar: 200}

  td3-pendulum: {algorithm: delayed_td3, zoo: false, env: Pendulum-v1, steps: 15000, bar: -250}
  ddpg-pendulum: {algorithm: ou_ddpg, zoo: false, env: Pendulum-v1, steps: 15000, bar: -250}
  ddpg-mountaincar: {algorithm: ou_ddpg, env: MountainCarContinuous-v0, steps: 30000, bar: 90}

  dqn-cartpole:
    {algorithm: per_dqn, zoo: false, env: CartPole-v1, steps: 50000, bar: 475, seeds: *more}
  dqn-taxi: {algorithm: per_dqn, zoo: false, env: sb3_extras/MaskedTaxi-v0, steps: 100000, bar: 5}
  rainbow-cartpole:
    algorithm: per_dqn
    zoo: false
    env: CartPole-v1
    steps: 25000
    bar: 195
    settings:
      train_freq: 4
      exploration_initial_eps: 0
      exploration_final_eps: 0
      policy_kwargs: {dueling: true, noisy: true, n_atoms: 51, v_min: 0, v_max: 100}
  dqn-minatar:
    algorithm: per_dqn
    zoo: false
    env: sb3_extras/MinAtarBreakout-v0
    steps: 20000
    bar: 2
    settings:
      policy: CnnPolicy
      batch_size: 32
      train_freq: 4
      policy_kwargs: {features_extractor_class: SmallCnn, net_arch: [128]}
