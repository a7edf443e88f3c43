"""Three problems of operations, in raw units.

Each has a `rule`, as a practitioner would write one. Its constants are the best of a coarse grid,
on the episodes with seeds 0 to 29.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def _box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


class Stock(gym.Env[np.ndarray, Any]):
    """A shop's daily order arrives after three days. Demand that finds no stock is lost.

    It shows the units in stock, those due in one and in two days, and the weekday.
    """

    PRICE, COST, HOLDING = 9.0, 5.0, 0.3  # Per unit, and for holding also per night.
    DEMAND = (16, 16, 18, 20, 26, 32, 12)  # The means, by weekday.
    ROOM, LARGEST_ORDER = 400, 100
    ORDER_UP_TO = 95

    def __init__(self, is_discrete: bool = False) -> None:
        most = self.LARGEST_ORDER
        self.observation_space = _box([0] * 4, [self.ROOM, most, most, 6])
        self.action_space = spaces.Discrete(most + 1) if is_discrete else _box([0], [most])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = np.array([40, 20, 20, self.np_random.integers(7)], np.float32)
        return self._state.copy(), {}

    def step(self, action: Any) -> Outcome:
        stock, arriving, due_later, weekday = self._state.tolist()
        order = round(np.asarray(action).item())
        sold = min(stock, self.np_random.poisson(self.DEMAND[int(weekday)]))
        profit = self.PRICE * sold - self.COST * order - self.HOLDING * (stock - sold)
        self._state[:] = (
            min(stock - sold + arriving, self.ROOM),
            due_later,
            order,
            (weekday + 1) % 7,
        )
        return self._state.copy(), profit, False, False, {}

    def rule(self, observation: np.ndarray) -> Any:
        """Tops up what is in stock and on order."""
        order = np.clip(self.ORDER_UP_TO - observation[:3].sum(), 0, self.LARGEST_ORDER)
        return np.full(self.action_space.shape or (), order, self.action_space.dtype)[()]


class Battery(gym.Env[np.ndarray, np.ndarray]):
    """Buys and sells by the hour, at a price with a daily cycle and rare spikes.

    It shows the charge in kWh, the price per MWh and the hour. The action is the kW to charge at.
    """

    CAPACITY, POWER, EFFICIENCY = 2000.0, 500.0, 0.85
    BUY_BELOW, SELL_ABOVE = 50, 75

    def __init__(self) -> None:
        self.observation_space = _box([0, -np.inf, 0], [self.CAPACITY, np.inf, 23])
        self.action_space = _box([-self.POWER], [self.POWER])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._charge, self._drift, self._hour = 0.0, 0.0, int(self.np_random.integers(24))
        return self._next_hour(), {}

    def _next_hour(self) -> np.ndarray:
        self._hour = (self._hour + 1) % 24
        self._drift = 0.8 * self._drift + self.np_random.normal(0, 6)
        spike = self.np_random.uniform(200, 800) if self.np_random.random() < 0.02 else 0
        self._price = 60 + 25 * math.cos(math.tau * (self._hour - 18) / 24) + self._drift + spike
        return np.array([self._charge, self._price, self._hour], np.float32)

    def step(self, action: np.ndarray) -> Outcome:
        stored = min(max(action.item(), -self._charge), self.CAPACITY - self._charge)
        self._charge += stored
        bought = stored if stored > 0 else self.EFFICIENCY * stored
        income = -bought * self._price / 1000
        return self._next_hour(), income, False, False, {}

    def rule(self, observation: np.ndarray) -> np.ndarray:
        price = float(observation[1])
        direction = (price < self.BUY_BELOW) - (price > self.SELL_ABOVE)
        return np.array([direction * self.POWER], np.float32)


class Tank(gym.Env[np.ndarray, np.ndarray]):
    """A heater warms a jacket, which warms a tank, which is to follow a set point that jumps.

    It shows the tank's, the jacket's and the wanted temperature in kelvins. The action is in watts,
    and each step costs the tank's error.
    """

    AMBIENT, POWER, KELVINS_PER_WATT = 293.0, 20_000.0, 0.005
    JACKET_LAG, TANK_LAG = 5.0, 12.0  # In steps.
    GAIN, DAMPING = 8000, 800  # Watts per kelvin that the tank, and the jacket, lacks.

    def __init__(self) -> None:
        self.observation_space = _box([-np.inf] * 3, [np.inf] * 3)
        self.action_space = _box([0], [self.POWER])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start, wanted = self.np_random.uniform(310, 370, 2)
        self._state = np.array([start, start, wanted])
        return self._state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Outcome:
        tank, jacket, wanted = self._state.tolist()
        jacket += (self.AMBIENT + self.KELVINS_PER_WATT * action.item() - jacket) / self.JACKET_LAG
        tank += (jacket - tank) / self.TANK_LAG + self.np_random.normal(0, 0.1)
        error = abs(tank - wanted)
        if self.np_random.random() < 0.02:
            wanted = self.np_random.uniform(310, 370)
        self._state[:] = tank, jacket, wanted
        return self._state.astype(np.float32), -error, False, False, {}

    def rule(self, observation: np.ndarray) -> np.ndarray:
        """The power that holds the set point, and feedback from both temperatures."""
        tank, jacket, wanted = observation.tolist()
        power = (wanted - self.AMBIENT) / self.KELVINS_PER_WATT
        power += self.GAIN * (wanted - tank) + self.DAMPING * (wanted - jacket)
        return np.array([min(max(power, 0), self.POWER)], np.float32)
