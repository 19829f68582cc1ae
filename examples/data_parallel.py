"""Train on scikit-learn's digits, with each rank taking a share of every batch.

    mpiexec -n 2 python examples/data_parallel.py

Run the same command again after a failure, and it resumes from the last checkpoint. A step's batch depends only on
the step's number, so any number of ranks and restarts reaches the same weights, within rounding.
"""

import argparse
import os
import time

import numpy as np
from sklearn.datasets import load_digits

import eagercy as ec
from eagercy import distribute

BATCH, TRAINING_ROWS, SAVE_EVERY = 128, 1400, 20


class Classifier(ec.Module):
    def __init__(self) -> None:
        super().__init__()
        rng = np.random.default_rng(0)
        self.hidden, self.hidden_bias = ec.Variable(rng.normal(0, 0.15, (64, 48))), ec.Variable(np.zeros(48))
        self.output, self.output_bias = ec.Variable(rng.normal(0, 0.15, (48, 10))), ec.Variable(np.zeros(10))

    def __call__(self, images: np.ndarray) -> ec.Tensor:
        return ec.tanh(images @ self.hidden + self.hidden_bias) @ self.output + self.output_bias


def say(text: str) -> None:
    # One write for the whole line, so that the ranks' lines do not mix.
    os.write(1, f"{text}\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", default="digits.safetensors", help="a path that every rank can read")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds per step, to leave time to kill a rank")
    options = parser.parse_args()
    rank, size = distribute.rank(), distribute.size()
    say(f"rank {rank} of {size} is process {os.getpid()}")

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, labels = images[order] / 16, labels[order]
    model, optimizer = Classifier(), ec.optimizers.Adam(0.01)
    state = {"model": model, "optimizer": optimizer}
    if os.path.exists(options.checkpoint):
        ec.load(options.checkpoint, into=state)
        say(f"rank {rank} is resuming from step {int(optimizer.iterations)}")

    for step in range(int(optimizer.iterations), options.steps):
        rows = np.random.default_rng(step).choice(TRAINING_ROWS, BATCH, replace=False)[rank::size]
        with ec.GradientTape() as tape:
            losses = ec.nn.sparse_softmax_cross_entropy_with_logits(labels[rows], model(images[rows]))
            share = ec.reduce_sum(losses) / BATCH
        gradients = distribute.all_reduce(tape.gradient(share, model.trainable_variables))
        optimizer.apply(gradients, model.trainable_variables)
        if rank == 0 and ((step + 1) % SAVE_EVERY == 0 or step + 1 == options.steps):
            ec.save(options.checkpoint, state)
        time.sleep(options.pause)

    guesses = ec.argmax(model(images[TRAINING_ROWS:]), axis=1).numpy()
    say(f"rank {rank} has a held-out accuracy of {np.mean(guesses == labels[TRAINING_ROWS:]):.1%}")


if __name__ == "__main__":
    main()
