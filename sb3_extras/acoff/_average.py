"""The running average of the actor's weights, which `predict` uses."""


def average_share(tau: float, n_steps: int, span: float) -> float:
    """Of the latest weights. The first, random ones drop out, as in Adam's moments.

    :param n_steps: how many the actor has taken, with this one.
    :param span: the least share of them over which it averages.
    """
    n_steps = max(n_steps, 1)
    total = 1 - (1 - tau) ** n_steps
    share = tau / total if total else tau
    return min(share, 1 / (span * n_steps)) if span else share
