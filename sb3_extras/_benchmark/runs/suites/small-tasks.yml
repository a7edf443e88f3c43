# What ACOff and PERDQN must reach with no arguments. DoorKey needs the extra `minigrid`.
seeds: [1000, 1001, 1002, 1003, 1004]
evaluations: 1
final_episodes: 30

checks:
  acoff-pendulum: &acoff
    algorithm: acoff
    zoo: false
    env: Pendulum-v1
    steps: 10000
    bar: -170
    seeds: [1100, 1101, 1102, 1103, 1104]  # Its networks' values were chosen with the others known.
  acoff-mountaincar-box: {<<: *acoff, env: MountainCarContinuous-v0, steps: 20000, bar: 90}
  acoff-bipedalwalker: {<<: *acoff, env: BipedalWalker-v3, steps: 60000, bar: 270}
  acoff-lunarlander-box: {<<: *acoff, env: LunarLanderContinuous-v3, steps: 60000, bar: 200}

  acoff-taxi: &taxi
    {algorithm: acoff, zoo: false, env: Taxi-v4, steps: 50000, bar: 5, final_episodes: 100}
  acoff-frozenlake: &lake {<<: *taxi, env: FrozenLake8x8-v1, steps: 60000, bar: 0.45}
  acoff-mountaincar: {<<: *acoff, env: MountainCar-v0, steps: 60000, bar: -120}
  acoff-lunarlander: {<<: *acoff, env: LunarLander-v3, steps: 100000, bar: 200}
  acoff-doorkey: {<<: *acoff, env: sb3_extras/DoorKey-5x5-v0, steps: 50000, bar: 0.9}

  dqn-taxi: {<<: *taxi, algorithm: per_dqn}
  dqn-frozenlake: {<<: *lake, algorithm: per_dqn}
  dqn-mountaincar: {algorithm: per_dqn, zoo: false, env: MountainCar-v0, steps: 60000, bar: -120}
  dqn-lunarlander: {algorithm: per_dqn, zoo: false, env: LunarLander-v3, steps: 100000, bar: 200}
  dqn-doorkey:
    {algorithm: per_dqn, zoo: false, env: sb3_extras/DoorKey-5x5-v0, steps: 50000, bar: 0.9}
