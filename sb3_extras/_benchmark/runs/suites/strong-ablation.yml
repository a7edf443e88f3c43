# What each part of ACOff's strong preset is worth early in a run. Each variant takes one away.
seeds: [33, 34, 35]
steps: 20000
evaluations: 2
episodes: 2
final_episodes: 5
algorithms:
  - acoff_strong
  - with_targets
  - layer_norm
  - no_actor_norm
  - no_unit_weights
  - no_atoms
  - no_average
  - no_delay
  - no_caution
  - usual_momentum
  - no_recency
  - no_random_episodes

variants:
  acoff_strong: &strong {algorithm: acoff, zoo: false, settings: {preset: strong}}
  with_targets: {<<: *strong, settings: {preset: strong, target_networks: true}}
  # Without batch norms, the targets come back too.
  layer_norm: {<<: *strong, settings: {preset: strong, policy_kwargs: {layer_norm: true}}}
  no_actor_norm: {<<: *strong, settings: {preset: strong, policy_kwargs: {actor_layer_norm: false}}}
  no_unit_weights: {<<: *strong, settings: {preset: strong, policy_kwargs: {unit_weights: false}}}
  no_atoms: {<<: *strong, settings: {preset: strong, policy_kwargs: {n_atoms: 1}}}
  no_average:
    <<: *strong
    settings: {preset: strong, target_networks: false, policy_kwargs: {averaged: false}}
  no_delay: {<<: *strong, settings: {preset: strong, policy_delay: 1}}
  no_caution: {<<: *strong, settings: {preset: strong, cautious_actor: false}}
  usual_momentum: {<<: *strong, settings: {preset: strong, policy_kwargs: {optimizer_kwargs: {}}}}
  no_recency: {<<: *strong, settings: {preset: strong, replay_recency: 0}}
  no_random_episodes: {<<: *strong, settings: {preset: strong, random_episodes: 0}}
  no_correlation: {<<: *strong, settings: {preset: strong, noise_correlation: 0}}

envs:
  Walker2d-v4:
  HalfCheetah-v4:
  Hopper-v4: {algorithms: [acoff_strong, no_correlation], seeds: [33, 34, 35, 36, 37]}
