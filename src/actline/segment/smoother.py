"""The default decoder of a causal model. It knows how long steps last, and can wait.

It is a hidden Markov model in which each class is a short chain of states, so that a step is
unlikely to end soon after it began. A label is settled `lag` tokens after its own token, from the
forward and the backward probabilities. It changes only when another class is clearly likelier.

N tokens, C classes, K states in a chain.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_FLOOR = 1e-30  # of a likelihood, so that some path always remains


class Smoother:
    def __init__(
        self,
        transitions: Floats,
        durations: Floats,
        constants: Mapping[str, float],
        *,
        temperature: float,
        hold: float,
        lag: int,
    ) -> None:
        """Make a decoder for one recording.

        Args:
            transitions: The log-score of class j after class i, (C, C).
            durations: Each class's typical length in tokens, (C,).
            constants: Those of `StepPriors`.
            temperature: How many tokens count as one independent piece of evidence.
            hold: A label is kept while it is at least this share as likely as the likeliest.
            lag: How many tokens a label waits for.
        """
        self._temperature, self._hold, self._lag = temperature, hold, lag
        following = np.exp(transitions) * (1 - np.eye(len(transitions)))
        self._following = following / np.maximum(following.sum(axis=1, keepdims=True), _FLOOR)

        # A short class enters its chain further on. Strong evidence may leave from any state.
        n_states, means = int(constants["chain_states"]), constants["chain_share"] * durations
        n_used = np.clip(means.astype(int), 1, n_states)
        moving = np.minimum(n_used / means, constants["chain_fastest"])
        states = np.arange(n_states)[:, None]
        self._entering = (states == n_states - n_used).astype(float)  # (K, C)
        self._leaving = moving * np.where(states == n_states - 1, 1, constants["chain_early_exit"])
        self._staying, self._advancing = 1 - moving, (moving - self._leaving)[:-1]

        self._forward = (
            self._entering
        )  # the belief about the oldest waiting token, before it is read
        self._waiting: deque[Floats] = deque()  # the likelihoods of the unsettled tokens
        self._label = -1

    def push(self, logits: NDArray[Any]) -> tuple[int, float] | None:
        """Take the next token's logits (C,). Give the label that is now settled, and its chance."""
        self._waiting.append(self._to_likelihood(logits))
        return self._settle() if len(self._waiting) > self._lag else None

    def revise(self, n_back: int, logits: NDArray[Any]) -> None:
        """Replace the logits of the token that lies `n_back` before the next, if it still waits."""
        if n_back <= len(self._waiting):
            self._waiting[-n_back] = self._to_likelihood(logits)

    def finish(self) -> list[tuple[int, float]]:
        """Settle the tokens that still wait, once the recording has ended."""
        return [self._settle() for _ in range(len(self._waiting))]

    def _to_likelihood(self, logits: NDArray[Any]) -> Floats:
        return np.exp((logits - logits.max()) / self._temperature, dtype=np.float64) + _FLOOR

    def _settle(self) -> tuple[int, float]:
        forward = self._forward * self._waiting.popleft()
        forward /= forward.sum()
        backward: Any = 1.0
        for likelihood in reversed(self._waiting):
            backward = self._step_back(np.broadcast_to(backward * likelihood, forward.shape))
        chances = (forward * backward).sum(axis=0)
        best = int(chances.argmax())
        if self._label < 0 or chances[self._label] < self._hold * chances[best]:
            self._label = best
        self._forward = self._step_forward(forward)
        return self._label, float(chances[self._label] / max(chances.sum(), _FLOOR**4))

    def _step_forward(self, belief: Floats) -> Floats:
        entered = (belief * self._leaving).sum(axis=0) @ self._following
        moved = belief * self._staying + self._entering * entered
        moved[1:] += belief[:-1] * self._advancing
        return moved

    def _step_back(self, later: Floats) -> Floats:
        left = self._following @ (later * self._entering).sum(axis=0)
        moved = later * self._staying + self._leaving * left
        moved[:-1] += later[1:] * self._advancing
        return moved / moved.max()
