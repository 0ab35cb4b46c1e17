"""A small neural network on piecewise linear encodings of its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from nestfit.models.layers import Layer, Layers, PiecewiseLinearEncoder, forward, hidden, pieces_for
from nestfit.models.staged import Learner, Matrix, Objective, StagedFit, directions_of
from nestfit.models.trees import gains

WEIGHT_DECAY = 0.1
DECIMALS = 3  # of a hidden weight. More would add nothing but length to SQL and saved files
CATEGORICAL_CODERS = ("indicator", "missing", "impact", "joint", "words")


class Network(Learner):
    """A ReLU network for any loss. The model is a running mean of its weights.

    Parameters
    ----------
    widths : tuple of int
        The units in each hidden layer.
    learning_rate : float
    optimizer : {"adam", "muon"}
        Adam favours effects of single inputs, as trees do. Muon finds combinations of them sooner.
    pieces : int
        The most linear pieces into which each number is cut.
    piece_scale : float
        The size of those pieces beside the number itself. More gives a more jagged fit.
    relevance : float
        Each input is scaled by this power of its gain in a few quick trees.
    sparsity : float
        A group lasso on each input's weights, by which useless inputs drop out.
    dropout : float
        The share of the columns made from categories that is hidden in training.
    max_rounds : int
        A round is an epoch, of at least 6 and at most 80 batches.
    omit : list of coders
        Behind a Treatment, those whose columns it leaves out.
    """

    can_be_monotone = True

    def __init__(
        self,
        widths: Sequence[int] = (96, 64),
        learning_rate: float = 0.02,
        *,
        optimizer: Literal["adam", "muon"] = "adam",
        pieces: int = 16,
        piece_scale: float = 1.5,
        relevance: float = 0.0,
        sparsity: float = 0.05,
        dropout: float = 0.0,
        max_rounds: int = 40,
        omit: Sequence[str] = (),
    ) -> None:
        self.widths = widths
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.pieces = pieces
        self.piece_scale = piece_scale
        self.relevance = relevance
        self.sparsity = sparsity
        self.dropout = dropout
        self.max_rounds = max_rounds
        self.omit = omit

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        pieces = pieces_for(coders, self.pieces)
        encoder = PiecewiseLinearEncoder.fit(X, objective, pieces, self.piece_scale)
        if self.relevance:
            gain = gains(X, objective, seed)
            size = (gain / (gain.max() or 1) + 0.003)[encoder.source] ** self.relevance
            encoder = replace(encoder, scale=encoder.scale * np.sqrt(np.mean(size**2)) / size)
        return NetworkFit(self, X, encoder, objective, seed, coders)


def orthogonalized(matrix: np.ndarray) -> np.ndarray:
    """Bring a matrix's larger singular values near 1, by three Newton-Schulz steps.

    This is the step of Muon, with its coefficients (Jordan and others 2024).
    """
    if len(matrix) < matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / np.linalg.norm(matrix)
    for _ in range(3):
        gram = matrix.T @ matrix
        factor = 2.0315 * (gram @ gram) - 4.775 * gram
        factor.flat[:: len(gram) + 1] += 3.4445
        matrix = matrix @ factor
    return matrix


class NetworkFit(StagedFit):
    """A network in training. All weights lie in one vector, so a step is a few operations on it."""

    patience = 1.4, 4
    tolerance = 1e-4
    default_rounds = 6

    def __init__(
        self,
        network: Network,
        X: Matrix,
        encoder: PiecewiseLinearEncoder,
        objective: Objective,
        seed: int,
        coders: np.ndarray,
    ) -> None:
        self.network, self.encoder, self.objective = network, encoder, objective
        self.encoded = encoder.in_blocks(X, np.float32)
        self.rng = np.random.default_rng(seed)
        rows, is_muon = len(self.encoded), network.optimizer == "muon"
        self.direction = self._muon if is_muon else self._adam
        self.batch_size = int(np.clip(rows // 4, 32, 512 if is_muon or rows >= 20_000 else 256))
        self.batches = int(np.clip(rows // self.batch_size, 6, 80))  # in a round
        # More rows support more inputs.
        self.sparsity = network.sparsity * min(1.0, (5_000 / rows) ** 0.5)
        self.masks = self._dropout_masks(coders)

        self.shapes = list(pairwise([len(encoder.source), *network.widths, objective.y.shape[1]]))
        size = sum((inputs + 1) * outputs for inputs, outputs in self.shapes)
        self.weights, self.gradient, self.mean_weights = np.zeros((3, size), np.float32)
        self.momentum, self.mean_square = np.zeros((2, size), np.float32)
        self.layers = self._as_layers(self.weights)
        self.layer_gradients = self._as_layers(self.gradient)
        for weights, _ in self.layers[:-1]:  # the last starts at 0, and so at the intercept
            weights[:] = self.rng.normal(0, np.sqrt(0.5 / len(weights)), weights.shape)
        directions = directions_of(coders)[encoder.source]
        self.bounds = self._monotone_bounds(directions) if directions.any() else None
        self.steps = 0
        self.extremes = np.zeros((2, objective.y.shape[1]))  # of the outputs in training
        self.checkpoints: list[tuple[list[Layer], np.ndarray]] = []  # mean weights and extremes

    def train_until(self, rounds: int) -> int:
        rounds, rows = min(rounds, self.network.max_rounds), len(self.encoded)
        needed = self.batches * self.batch_size
        while len(self.checkpoints) < rounds:
            order = np.concatenate([self.rng.permutation(rows) for _ in range(-(-needed // rows))])
            outputs = [self.extremes]
            for batch in order[:needed].reshape(self.batches, -1):
                outputs.append(self._backpropagate(batch))
                self._step()
            seen = np.vstack(outputs)
            self.extremes = np.array([seen.min(axis=0), seen.max(axis=0)])
            self.checkpoints.append((self._as_layers(self.mean_weights.copy()), self.extremes))
        return rounds

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        encoded = self.encoder.in_blocks(X, np.float32)
        for rounds in range(1, self.network.max_rounds + 1):
            layers, _ = self.checkpoints[self.train_until(rounds) - 1]
            yield rounds, self.objective.score(forward(encoded, layers).astype(float))

    def scorer(self, rounds: int) -> Layers:
        (*first, last), extremes = self.checkpoints[rounds - 1]
        first = [(weights.astype(float).round(DECIMALS), bias) for weights, bias in first]
        return Layers.of(self.encoder, [*first, last], extremes, self.objective)

    def _as_matrices(self, vector: np.ndarray) -> list[np.ndarray]:
        """Each layer's part of the vector, as a view whose last row is the bias."""
        ends = accumulate((a + 1) * b for a, b in self.shapes)
        return [
            vector[end - (a + 1) * b : end].reshape(-1, b)
            for end, (a, b) in zip(ends, self.shapes, strict=True)
        ]

    def _as_layers(self, vector: np.ndarray) -> list[Layer]:
        return [(matrix[:-1], matrix[-1]) for matrix in self._as_matrices(vector)]

    def _dropout_masks(self, coders: np.ndarray) -> np.ndarray | None:
        """Factors for the inputs of four batches, of which each step takes a random run."""
        share = self.network.dropout * np.isin(coders, CATEGORICAL_CODERS)
        if not share.any():
            return None
        kept = self.rng.random((4 * self.batch_size, len(share))) >= share
        return (kept / (1 - share)).astype(np.float32).take(self.encoder.source, axis=1)

    def _monotone_bounds(self, directions: np.ndarray) -> np.ndarray:
        """The least and the greatest value of each weight, given each input's direction.

        Half of each layer's units rise with the score. Only they may read a monotone input or
        another such unit, and only with its sign. The other half is free.
        """
        bounds = np.outer([-np.inf, np.inf], np.ones(len(self.weights))).astype(np.float32)
        lows, highs = map(self._as_layers, bounds)
        for depth, ((low, _), (high, _)) in enumerate(zip(lows, highs, strict=True)):
            rising = np.arange(low.shape[1]) % 2
            is_last = depth == len(lows) - 1
            signs = self.objective.signs(directions) if is_last else np.outer(directions, rising)
            low[(directions[:, None] != 0) & (signs >= 0)] = 0
            high[(directions[:, None] != 0) & (signs <= 0)] = 0
            directions = rising
        return bounds

    def _backpropagate(self, rows: np.ndarray) -> np.ndarray:
        """Set `gradient` to that of these rows' mean loss, and return their outputs."""
        inputs = [self.encoded[rows]]
        if self.masks is not None:
            inputs[0] *= self.masks[self.rng.integers(3 * len(rows)) :][: len(rows)]
        for layer in self.layers[:-1]:
            inputs.append(hidden(inputs[-1], [layer]))
        outputs = forward(inputs[-1], self.layers[-1:])
        delta = (self.objective.gradient(outputs, rows) / len(rows)).astype(np.float32)
        for depth in reversed(range(len(inputs))):
            of_weights, of_bias = self.layer_gradients[depth]
            np.matmul(inputs[depth].T, delta, out=of_weights)
            np.matmul(np.ones(len(delta), np.float32), delta, out=of_bias)
            if depth:
                delta = np.dot(delta, self.layers[depth][0].T)
                delta *= inputs[depth] > 0
        return outputs

    def _adam(self) -> np.ndarray:
        self.mean_square += max(0.02, 1 / self.steps) * (self.gradient**2 - self.mean_square)
        return self.momentum / (np.sqrt(self.mean_square) + 1e-7)

    def _muon(self) -> np.ndarray:
        """Each layer's Nesterov momentum, orthogonalized and scaled to the size of Adam's step."""
        direction = self.momentum + 0.1 * (self.gradient - self.momentum)
        for matrix in self._as_matrices(direction):
            matrix[:] = orthogonalized(matrix) * (0.2 * max(matrix.shape) ** 0.5)
        return direction

    def _step(self) -> None:
        """One step with weight decay, the group lasso's proximal step, and the running mean."""
        rate = self.network.learning_rate
        self.steps += 1
        self.gradient += 1e-12  # or dead units decay to subnormal floats, which are very slow
        self.momentum += 0.1 * (self.gradient - self.momentum)
        self.weights *= 1 - rate * WEIGHT_DECAY
        self.weights -= rate * self.direction()

        first = self.layers[0][0]
        size = np.sqrt(np.einsum("ij,ij->i", first, first) / first.shape[1]) + 1e-6
        first *= np.maximum(1 - rate * self.sparsity / size, 0.5)[:, None]
        if self.bounds is not None:
            np.clip(self.weights, *self.bounds, out=self.weights)

        self.mean_weights += min(1, 6 / self.steps) * (self.weights - self.mean_weights)
