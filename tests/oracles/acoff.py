"""ACOff's update, as docs/acoff.md states it. Actions have the axes (state, draw, dimension)."""

import functools
import math

import torch
from torch.distributions import Categorical, Normal
from torch.nn.functional import one_hot

from tests.oracles import imitation
from tests.oracles.learner import normal


class Gaussian:
    def __init__(self, learner, outputs):
        free, outputs = learner.weights["actor.log_std"], outputs[:, None]
        mean, offset = outputs[..., : len(free)], outputs[..., len(free) :]
        log_std = free + offset if offset.numel() else free
        self.normal = Normal(mean, log_std.clamp(-8, 2).exp())
        self.default_target_entropy = -len(free) / 2

    def draw(self, generator, count):
        """Actions, their log-probabilities and shares, and the mean entropy."""
        n_states, _, size = self.normal.loc.shape
        half = normal(generator, n_states, (count + 1) // 2, size)
        noise = torch.cat([half, -half], dim=1)[:, :count]  # Opposite pairs.
        unsquashed = self.normal.loc + self.normal.scale * noise
        log_chances = self.normal.log_prob(unsquashed.detach()).sum(2)
        # The slope of tanh is 1 / cosh² (Haarnoja 2018).
        entropy = (self.normal.entropy() - 2 * unsquashed.cosh().log()).sum(2).mean()
        return unsquashed.detach().tanh(), log_chances, 1 / count, entropy


class Choices:
    def __init__(self, learner, logits, masks):
        sizes = learner.settings.choices
        legal = torch.ones_like(logits, dtype=torch.bool) if masks is None else masks
        logits = torch.where(legal, logits, -1e30)
        self.parts = [Categorical(logits=part[:, None]) for part in logits.split(sizes, 1)]
        highest = sum(part.sum(1).double().log() for part in legal.split(sizes, 1))
        self.default_target_entropy = (
            0 if learner.settings.saturation_penalty else highest.mean() / 2
        )
        surprises = -torch.cat([part.logits[:, 0] for part in self.parts], 1)
        rows = zip(surprises, legal, strict=True)
        self.saturation = torch.stack([row[allowed].mean() for row, allowed in rows]).mean()

    def draw(self, generator, count):
        """Actions, their log-probabilities and shares, and the mean entropy."""
        chances = [part.probs[:, 0].detach() for part in self.parts]
        if count == "all":
            (shares,) = chances
            chosen = [torch.arange(shares.shape[1]).expand(shares.shape)]
        else:
            shape, shares = (len(chances[0]), count, len(chances)), 1 / count
            uniform = torch.from_numpy(generator.random(shape, dtype="float32")).double()
            chosen = [
                torch.searchsorted(each.cumsum(1), uniform[:, :, i].contiguous(), right=True)
                for i, each in enumerate(chances)
            ]
        log_chances = sum(p.log_prob(c) for p, c in zip(self.parts, chosen, strict=True))
        entropy = sum(part.entropy() for part in self.parts).mean()
        return torch.stack(chosen, 2), log_chances, shares, entropy


class Both:
    def __init__(self, gaussian, choices):
        self.gaussian, self.choices, self.normal = gaussian, choices, gaussian.normal
        targets = gaussian.default_target_entropy, choices.default_target_entropy
        self.default_target_entropy = sum(targets)
        self.saturation = choices.saturation

    def draw(self, generator, count):
        """The two draws of an opposite pair make the same choices."""
        amounts, of_amounts, share, entropy = self.gaussian.draw(generator, count)
        n_pairs = (count + 1) // 2
        chosen, of_choices, _, more_entropy = self.choices.draw(generator, n_pairs)
        pair = torch.arange(count) % n_pairs
        actions = torch.cat([amounts, chosen[:, pair].double()], 2)
        return actions, of_amounts + of_choices[:, pair], share, entropy + more_entropy


def actor(learner, states, masks):
    outputs, settings = learner.mlp("actor.net", states), learner.settings
    if not settings.choices:
        return Gaussian(learner, outputs)
    n_logits = sum(settings.choices)
    choices = Choices(learner, outputs[:, -n_logits:], masks)
    if not settings.n_continuous:
        return choices
    return Both(Gaussian(learner, outputs[:, :-n_logits]), choices)


def q_outputs(learner, critic, states, actions):
    """Each critic's, of shape (states, draws, atoms)."""
    settings = learner.settings
    networks = [f"{critic}.q_networks.{i}" for i in range(settings.n_critics)]
    if settings.one_choice:
        each = torch.arange(len(states))[:, None]
        shape = len(states), -1, settings.n_atoms
        return [
            learner.mlp(name, states).view(shape)[each, actions[:, :, 0].long()]
            for name in networks
        ]
    if settings.choices:
        amounts, chosen = (
            actions[:, :, : settings.n_continuous],
            actions[:, :, settings.n_continuous :],
        )
        parts = [one_hot(chosen[:, :, i].long(), n) for i, n in enumerate(settings.choices)]
        actions = torch.cat([amounts, *parts], 2).double()
    inputs = torch.cat([states[:, None].repeat(1, actions.shape[1], 1), actions], 2)
    return [learner.mlp(name, inputs) for name in networks]


def is_wary(settings):
    return settings.n_continuous and settings.has_seen_end


def update(learner, rows, generator):
    settings, logged = learner.settings, {}

    following = actor(learner, rows.next_states, rows.next_masks)
    actions, _, shares, _ = following.draw(generator, "all" if settings.one_choice else 1)
    outputs = functools.partial(q_outputs, learner)
    taken, twins = learner.both_sides(outputs, rows, rows.actions[:, None], actions)
    taken = [q[:, 0] for q in taken]
    settings.has_seen_end |= bool(rows.shown or (rows.discounts == 0).any())
    logged["critic_loss"], errors = learner.regress(taken, twins, shares, rows, is_wary(settings))
    if learner.n_updates % settings.policy_delay == 0:
        logged |= update_actor(learner, rows, generator)
    if learner.n_updates % settings.target_update_interval == 0:
        learner.polyak("critic")
    return errors, logged


def update_actor(learner, rows, generator):
    settings, logged = learner.settings, {}
    policy = actor(learner, rows.states, rows.masks)
    actions, log_chances, shares, entropy = policy.draw(generator, settings.n_action_samples)
    twins = learner.value(torch.stack(q_outputs(learner, "critic", rows.states, actions))).detach()
    together = twins.amin(0) if is_wary(settings) else twins.mean(0)
    advantages = together if settings.cautious_actor else twins[0]
    expected = (shares * advantages).sum(1)
    if settings.baseline == "value":
        baseline = learner.mlp("value_net.net", rows.states)[:, 0]
        logged["value_loss"] = ((baseline - expected) ** 2).mean()
        logged["explained_variance"] = 1 - (expected - baseline).var() / expected.var()
        learner.minimize(logged["value_loss"], "value_net", "qf")
        advantages = advantages - baseline.detach()[:, None]
    elif settings.baseline == "mean":
        advantages = advantages - expected[:, None]

    def average(values):
        return (shares * values).sum(1).mean()

    centred = advantages - average(advantages)
    logged["advantage_std"] = average(centred**2).sqrt()
    if settings.normalize_advantage:
        advantages = centred / (logged["advantage_std"] + 1e-8)
    if settings.normalize_advantage == "state":
        advantages = advantages / ((shares * advantages**2).sum(1, keepdim=True).sqrt() + 0.05)

    tuned, log_weight = isinstance(settings.ent_coef, str), learner.weights["log_ent_coef"]
    weight = math.exp(log_weight.item()) if tuned else settings.ent_coef
    loss = -average(log_chances * advantages) - weight * entropy
    if settings.saturation_penalty:
        loss = loss + settings.saturation_penalty * policy.saturation
    logged |= {"actor_loss": loss, "entropy": entropy, "ent_coef": torch.tensor(weight)}
    if settings.n_continuous:
        logged["std"] = policy.normal.scale.mean()
    if rows.shown:
        unit = 1 if settings.normalize_advantage else logged["advantage_std"].detach()
        shown, term = imitation.Shown(learner, rows), 0
        if settings.n_continuous:
            steepness = (shares * centred**2).sum(1).sqrt() / logged["advantage_std"]
            term = imitation.amounts(shown, policy.normal, steepness)
        if settings.choices:
            term = term + imitation.choices(shown, getattr(policy, "choices", policy).parts)
        logged["bc_loss"] = imitation.weight(settings) * unit * term
        loss = loss + logged["bc_loss"]
    learner.minimize(loss, "actor", "pi", {"actor.log_std": settings.log_std_learning_rate})

    if tuned:  # Haarnoja 2018, over the weight's logarithm.
        wanted = settings.target_entropy
        wanted = policy.default_target_entropy if wanted == "auto" else wanted
        learner.minimize(log_weight[0] * (entropy.detach() - wanted), "log_ent_coef", None)
    if settings.averaged:
        tau, count = settings.tau, learner.n_updates // settings.policy_delay
        learner.polyak("actor", 1 / sum((1 - tau) ** age for age in range(count)))
    return logged
