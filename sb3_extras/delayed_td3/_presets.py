"""The values of the presets. docs/strong.md has the evidence for them."""

from gymnasium import spaces

from sb3_extras._base.presets import Values, Where, strong_twins


def strong(observations: spaces.Space, actions: spaces.Space) -> Values:
    return strong_twins(observations, actions) | {
        "n_steps": 1,
        "tau": Where(lambda values: values["target_networks"] or values["averaged"], 0.02),
        "action_noise": "auto_0.25",
        "target_policy_noise": 0.25,
        "smoothed_actor": Where(
            lambda v: v["target_policy_noise"] and v["target_noise_clip"], True
        ),
        "saturation_penalty": 4e-4,
    }
