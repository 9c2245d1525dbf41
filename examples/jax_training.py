"""Trains a small graph network in JAX, twice, and gets the same weights bit for bit.

Each node sums the embeddings of its neighbours and predicts its community. It runs on JAX's
default device.
"""

import jax
import numpy as np

import tensieve.jax as tj

NODES, EDGES, COMMUNITIES, STEPS = 1000, 20_000, 8, 40
UNLABELLED = -100

random = np.random.default_rng(0)
community = np.arange(NODES) % COMMUNITIES
senders = random.integers(NODES, size=EDGES)
receivers = (senders + COMMUNITIES * random.integers(NODES, size=EDGES)) % NODES
labels = np.where(random.random(NODES) < 0.5, community, UNLABELLED)


def loss(embeddings: jax.Array) -> jax.Array:
    messages = tj.index_select(embeddings, senders)
    logits = tj.index_add(embeddings, receivers, messages, alpha=NODES / EDGES)
    log_prob = tj.target_log_prob(logits, labels, ignore_index=UNLABELLED).log_prob
    assert log_prob is not None
    return -log_prob.sum() / np.count_nonzero(labels != UNLABELLED)


@jax.jit
def step(embeddings: jax.Array) -> tuple[jax.Array, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(embeddings)
    return embeddings - 100 * gradient, value


def train(verbose: bool) -> np.ndarray:
    embeddings = jax.numpy.zeros((NODES, COMMUNITIES))
    for number in range(STEPS):
        embeddings, value = step(embeddings)
        if verbose and number % 10 == 0:
            print(f"step {number:2}: loss {value:.4f}")
    return np.asarray(embeddings)


first, second = train(verbose=True), train(verbose=False)
print(f"a second run gave the same bits: {first.tobytes() == second.tobytes()}")
