# `memory=True` and no other argument, beside one of the classes on a stack of four observations and
# actions. RecurrentPPO has the settings of the zoo's NoVel entries.
seeds: [910, 911, 912]
steps: 200000
evaluations: 12
episodes: 10
final_episodes: 100

variants:
  acoff_memory: {algorithm: acoff, zoo: false, settings: {memory: true}}
  per_dqn_memory: {algorithm: per_dqn, zoo: false, settings: {memory: true}}
  delayed_td3_memory: {algorithm: delayed_td3, zoo: false, settings: {memory: true}}
  acoff_stack: {algorithm: acoff, zoo: false}
  per_dqn_stack: {algorithm: per_dqn, zoo: false}
  acoff_plain: {algorithm: acoff, zoo: false}
  delayed_td3_plain: {algorithm: delayed_td3, zoo: false}
  recurrent_ppo:
    algorithm: ppo_lstm
    zoo: false
    settings:
      normalize: true
      learning_rate: 1e-3
      policy_kwargs:
        dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, enable_critic_lstm=True,
        net_arch=dict(pi=[64], vf=[64]))

envs:
  sb3_extras/PendulumNoVel-v1:
    steps: 100000
    evaluations: &early [2500, 5000, 7500, 10000, 15000, 20000, 30000, 50000, 75000]
    episodes: 30
    algorithms: [acoff_memory, delayed_td3_memory, recurrent_ppo]
    settings:
      recurrent_ppo: {n_envs: 4, n_steps: 1024, gamma: 0.9, use_sde: true, sde_sample_freq: 4}
  sb3_extras/PendulumNoVelStacked-v1: {algorithms: [acoff_stack], steps: 30000, episodes: 30}
  Pendulum-v1: {algorithms: [acoff_plain, delayed_td3_plain], steps: 10000} # For a step's cost.
  sb3_extras/CartPoleNoVel-v1:
    steps: 100000
    evaluations: *early
    episodes: 30
    algorithms: [acoff_memory, per_dqn_memory, recurrent_ppo]
    settings:
      recurrent_ppo:
        n_envs: 8
        n_steps: 32
        batch_size: 256
        gae_lambda: 0.8
        gamma: 0.98
        n_epochs: 20
        learning_rate: lin_0.001
        clip_range: lin_0.2
  sb3_extras/CartPoleNoVelStacked-v1: {algorithms: [per_dqn_stack], steps: 50000, episodes: 30}
  sb3_extras/TMaze-v0: &memory {algorithms: [acoff_memory, per_dqn_memory]}
  sb3_extras/TMazeStacked-v0: &stack {algorithms: [per_dqn_stack]}
  sb3_extras/RepeatFirstEasy-v0: {<<: *memory, steps: 300000}
  sb3_extras/RepeatFirstEasyStacked-v0: {<<: *stack, steps: 300000}
  sb3_extras/RepeatPreviousEasy-v0: {<<: *memory, steps: 300000}
  sb3_extras/RepeatPreviousEasyStacked-v0: {<<: *stack, steps: 300000}
  sb3_extras/HopperNoVel-v5: &body {algorithms: [acoff_memory], episodes: 3, final_episodes: 10}
  sb3_extras/HopperNoVelStacked-v5: &stacked {<<: *body, algorithms: [acoff_stack]}
  sb3_extras/Walker2dNoVel-v5: *body
  sb3_extras/Walker2dNoVelStacked-v5: *stacked
