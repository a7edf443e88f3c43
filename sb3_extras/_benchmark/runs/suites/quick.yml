# A check of the installation. Its budgets are too small to rank the algorithms.
seeds: 2
evaluations: 10
episodes: 5
final_episodes: 10

envs:
  CartPole-v1:
    steps: 10000
    algorithms: [dqn, per_dqn]
  Pendulum-v1:
    steps: 2000
    algorithms: [sac, delayed_td3, acoff]
