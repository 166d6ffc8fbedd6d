"""A step of each of the gallery's examples, against its plain CVXPY transcription at Clarabel's default tolerances."""

import sys
from pathlib import Path

import numpy as np
from timing import table, timed

import occupancy as oc

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import gallery

ROUNDS, TRANSCRIBED = 2000, 20


def row(name):
    example = gallery.load(name)

    def ours():
        if hasattr(example, "learn"):
            return sum(1 for _ in example.learn(ROUNDS))
        return oc.run(gallery.new_learner(example), example.env, ROUNDS, progress=False)

    seen = [each for _, each in gallery.steps(example, TRANSCRIBED)]
    ours()
    times = [(timed(ours)[0] / ROUNDS, timed(gallery.transcribed, name, seen, {})[0] / TRANSCRIBED) for _ in "abc"]
    own, theirs = np.median(times, axis=0) * 1e6
    return name, own, theirs, theirs / own


table("A step, in µs", ["Example", "Ours", "CVXPY", "Ratio"], map(row, sys.argv[1:] or gallery.TRANSCRIPTIONS))
