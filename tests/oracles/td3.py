"""TD3's update (Fujimoto 2018). With one critic, no delay or noise, it is DDPG's."""

import torch

from tests.oracles import imitation
from tests.oracles.learner import normal


def update(learner, rows, generator):
    settings = learner.settings

    def act(actor, states):
        return learner.mlp(f"{actor}.mu", states).tanh()

    def values(critic, states, actions):
        inputs = torch.cat([states, actions], 1)
        return [learner.mlp(f"{critic}.qf{i}", inputs)[:, 0] for i in range(settings.n_critics)]

    next_actions = act("actor_target", rows.next_states)
    if settings.target_policy_noise:
        noise = settings.target_policy_noise * normal(generator, *next_actions.shape)
        limit = settings.target_noise_clip
        next_actions = (next_actions + noise.clamp(-limit, limit)).clamp(-1, 1)
    lowest = torch.stack(values("critic_target", rows.next_states, next_actions)).amin(0)
    predicted = values("critic", rows.states, rows.actions)
    loss, errors = learner.regress(
        "critic", predicted, rows.rewards + rows.discounts * lowest, rows
    )
    logged = {"critic_loss": loss}

    if learner.n_updates % settings.policy_delay == 0:
        chosen = act("actor", rows.states)
        logged["actor_loss"] = -values("critic", rows.states, chosen)[0].mean()
        if rows.shown:
            term = imitation.distance(rows, chosen, lambda at: values("critic", rows.states, at)[0])
            logged["bc_loss"] = imitation.weight(settings) * term
        learner.minimize(logged["actor_loss"] + logged.get("bc_loss", 0), "actor", "pi")
        learner.polyak("critic")
        learner.polyak("actor")
    return errors, logged
