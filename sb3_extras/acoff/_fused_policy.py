"""The actor's distributions, compiled: drawing actions and the gradient at the actor's outputs."""

import numpy as np

from sb3_extras._kernels.jit import kernel, kernel_part
from sb3_extras._kernels.native import call
from sb3_extras._kernels.network import Network, forward, tanh
from sb3_extras._kernels.struct import Integers, Matrix, Struct, Vector
from sb3_extras.acoff._distributions import HALF_LOG_TAU, LOG_STD_MAX, LOG_STD_MIN

_LEAST_PROBABILITY = 1e-30  # Anything less counts as 0, which keeps denormal numbers out.


class Draws(Struct):
    """A pass of the actor, and `per_state` actions for each state in consecutive rows."""

    actor: Network
    per_state: int
    enumerates: bool  # Every Discrete action once, in place of samples.
    noise: Matrix
    actions: Matrix
    draw: int  # The address of `draw_gaussians` or `draw_choices`.
    # Gaussian
    log_std: Vector
    state_dependent_std: bool
    unclamped_log_stds: Matrix
    stds: Matrix
    # Categorical
    choices: Integers
    illegal: Matrix
    probabilities: Matrix
    log_probabilities: Matrix


@kernel
def mirror(noise: np.ndarray) -> None:
    """Make a state's draws opposite pairs, in which V's error cancels for the mean's gradient."""
    for i in range(noise.shape[0]):
        for k in range(1, noise.shape[1], 2):
            for j in range(noise.shape[2]):
                noise[i, k, j] = -noise[i, k - 1, j]


@kernel_part
def draw_actions(draws: Draws) -> None:
    forward(draws.actor)
    call(draws.draw, (draws,))


def draw_gaussians(draws: Draws) -> None:
    outputs, size = draws.actor.outputs, len(draws.log_std)
    for i in range(len(outputs)):
        for j in range(size):
            log_std = draws.log_std[j]
            if draws.state_dependent_std:
                log_std += outputs[i, size + j]
            draws.unclamped_log_stds[i, j] = log_std
            std = draws.stds[i, j] = np.exp(np.float32(min(max(log_std, LOG_STD_MIN), LOG_STD_MAX)))
            for at in range(i * draws.per_state, (i + 1) * draws.per_state):
                draws.actions[at, j] = tanh(outputs[i, j] + std * draws.noise[at, j])


def draw_choices(draws: Draws) -> None:
    logits, probabilities = draws.actor.outputs, draws.probabilities
    for i in range(len(logits)):
        stop = 0
        for j in range(len(draws.choices)):
            start, stop = stop, stop + draws.choices[j]
            highest, total, last_legal = np.float32(-np.inf), np.float32(0), start
            for c in range(start, stop):
                if not draws.illegal[i, c]:
                    highest, last_legal = max(highest, logits[i, c]), c
            for c in range(start, stop):
                mass = np.float32(0) if draws.illegal[i, c] else np.exp(logits[i, c] - highest)
                probabilities[i, c] = 0 if mass < _LEAST_PROBABILITY else mass
                total += mass
            log_total = np.log(total)
            for c in range(start, stop):
                probabilities[i, c] /= total
                draws.log_probabilities[i, c] = logits[i, c] - highest - log_total
            for k in range(draws.per_state):
                at, chosen = i * draws.per_state + k, k
                if not draws.enumerates:
                    chosen, cumulative = 0, np.float32(0)
                    for c in range(start, last_legal):
                        cumulative += probabilities[i, c]
                        chosen += cumulative <= draws.noise[at, j]
                draws.actions[at, j] = chosen


@kernel_part
def gaussian_gradient(
    draws: Draws, pulls: np.ndarray, ent_coef: float, log_std_gradient: np.ndarray
) -> tuple[float, float]:
    """Set the actor's deltas for `-sum(pulls * log_prob) - ent_coef * entropy`, over the batch.

    Returns the mean entropy, and that sum's mean.
    """
    actor, size, per_state = draws.actor, len(draws.log_std), draws.per_state
    n_states, entropy, score = len(actor.outputs), 0.0, 0.0
    for j in range(size):
        log_std_gradient[j] = 0
    for i in range(n_states):
        for j in range(size):
            std, unclamped = draws.stds[i, j], draws.unclamped_log_stds[i, j]
            log_std = min(max(unclamped, LOG_STD_MIN), LOG_STD_MAX)
            to_mean, to_log_std, slopes = 0.0, ent_coef, 1.0
            entropy += log_std + 0.5 + HALF_LOG_TAU
            for k in range(per_state):
                at, pull = i * per_state + k, pulls[i, k]
                noise, action = draws.noise[at, j], draws.actions[at, j]
                to_entropy = -2 * action * ent_coef / per_state
                to_mean += pull * noise / std + to_entropy
                to_log_std += pull * (noise * noise - 1) + to_entropy * std * noise
                score -= pull * (0.5 * noise * noise + log_std + HALF_LOG_TAU)
                entropy -= 2 * abs(actor.outputs[i, j] + std * noise) / per_state
                slopes *= 1 + abs(action)
                if slopes > 1e300 or k == per_state - 1:  # One logarithm serves many samples.
                    entropy, slopes = entropy + 2 * np.log(slopes) / per_state, 1.0
            if unclamped != log_std:
                to_log_std = 0.0
            actor.deltas[i, j] = -to_mean / n_states
            log_std_gradient[j] -= to_log_std / n_states
            if draws.state_dependent_std:
                actor.deltas[i, size + j] = -to_log_std / n_states
    return entropy / n_states, score / n_states


@kernel_part
def categorical_gradient(draws: Draws, pulls: np.ndarray, ent_coef: float) -> tuple[float, float]:
    """As `gaussian_gradient`."""
    deltas, probabilities, logs = draws.actor.deltas, draws.probabilities, draws.log_probabilities
    n_states, entropy, score = len(deltas), 0.0, 0.0
    for i in range(n_states):
        total_pull, stop = 0.0, 0
        for k in range(draws.per_state):
            total_pull += pulls[i, k]
        for j in range(len(draws.choices)):
            start, stop, own_entropy = stop, stop + draws.choices[j], 0.0
            for c in range(start, stop):
                own_entropy -= probabilities[i, c] * logs[i, c]
            entropy += own_entropy
            if own_entropy == 0:  # A forced choice. Adam would magnify mere rounding error.
                for c in range(start, stop):
                    deltas[i, c] = 0
                continue
            for c in range(start, stop):
                slope = total_pull + ent_coef * (logs[i, c] + own_entropy)
                deltas[i, c] = probabilities[i, c] * slope / n_states
            for k in range(draws.per_state):
                c = start + int(draws.actions[i * draws.per_state + k, j])
                deltas[i, c] -= pulls[i, k] / n_states
                score += pulls[i, k] * logs[i, c]
    return entropy / n_states, score / n_states
