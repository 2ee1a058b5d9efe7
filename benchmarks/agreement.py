"""How often the critic's check agrees with the judge, on an evaluation of the built-in model.

python -m benchmarks.agreement eval/triples eval/cc
"""

import sys

import numpy as np
from PIL import Image

from bentwood import Critic
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.metrics.checks import CriticCheck
from bentwood.evaluation.metrics.rates import rate
from bentwood.models import DEFAULT_CRITIC

CASES = 50  # of each folder, plain and guided


def main(folders: list[str]) -> None:
    check, pictures, objects = CriticCheck(Critic(DEFAULT_CRITIC)), [], []
    for folder in map(Folder.open, folders):
        for arm in (Arm("plain"), Arm("guided")):
            for index in range(CASES):
                judged = read_json(folder.scores(index, arm))
                (case,) = cases_for([judged["prompt"]])
                verdict = check(Image.open(folder.image(index, arm)), case.wanted)
                pictures.append((judged["right"], verdict.right))
                objects += zip(judged["present"], verdict.present, strict=True)
    for name, pairs in (("pictures", pictures), ("objects", objects)):
        judge, critic = np.array(pairs).T
        print(
            f"{len(pairs)} {name}: agree {rate(judge == critic)}; of the judge's right "
            f"{rate(critic[judge])}; of its wrong {rate(~critic[~judge])}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
