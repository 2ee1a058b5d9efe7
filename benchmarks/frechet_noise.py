"""Is guided's Fréchet distance really different from plain's? Swap each pair at random and see.

python -m benchmarks.frechet_noise eval/cc
"""

import sys

import numpy as np

from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.metrics.frechet import Moments, frechet_distance
from bentwood.evaluation.report.figures import pairs


def main(path: str) -> None:
    folder, reference, rng = Folder.open(path), Moments(), np.random.default_rng(0)
    reference.load(folder.reference, folder.settings["reference"][0])
    both = np.array([(a["features"], b["features"]) for _, a, b in pairs(folder, Arm("guided"))])

    def difference(swaps: np.ndarray) -> float:
        distances = []
        for side in (swaps, 1 - swaps):
            rows, own = both[np.arange(len(both)), side], Moments()
            own.count, own.sums, own.products = len(rows), rows.sum(0), rows.T @ rows
            distances.append(frechet_distance(own, reference))
        return distances[1] - distances[0]

    chance = [difference(rng.integers(2, size=len(both))) for _ in range(100)]
    real = difference(np.zeros(len(both), int))
    print(f"guided - plain: {real:+.1f}; by chance {np.std(chance):.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
