# Other discounts than the default, and no other argument, on an env that never terminates.
seeds: {acoff: [930, 931, 932], sac: [930, 931]}
steps: 10000
evaluations: 5
final_episodes: 100

variants:
  acoff_0.9: {algorithm: acoff, zoo: false, settings: {gamma: 0.9}}
  acoff_0.999: {algorithm: acoff, zoo: false, settings: {gamma: 0.999}}
  acoff_1: {algorithm: acoff, zoo: false, settings: {gamma: 1}}
  sac_0.9: {algorithm: sac, zoo: false, settings: {gamma: 0.9}}
  sac_0.999: {algorithm: sac, zoo: false, settings: {gamma: 0.999}}
  sac_1: {algorithm: sac, zoo: false, settings: {gamma: 1}}

envs:
  Pendulum-v1:
    algorithms: [acoff_0.9, acoff_0.999, acoff_1, sac_0.9, sac_0.999, sac_1]
