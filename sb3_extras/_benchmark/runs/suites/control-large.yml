# As the suite `control`, on two large bodies that were first run after the last change of a default.
seeds: [1000, 1001, 1002]
steps: 100000
evaluations: [25000, 50000]
episodes: 10
final_episodes: 10
algorithms: [acoff_defaults]

variants:
  acoff_defaults: {algorithm: acoff, zoo: false}

envs:
  sb3_extras/humanoid-walk-v0:
  sb3_extras/dog-trot-v0:
