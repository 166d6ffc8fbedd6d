"""How checkpoints of format version 1 name the environment in which their regret carries on."""

import hashlib
from typing import Any

import numpy as np

from occupancy.environments.changing import ChangingEnvironment
from occupancy.jit import Struct
from occupancy.mdp.layered import LayeredMDP

PREFIX = "version 1: "
_DYNAMICS = ("available", "first_row", "initial", "offsets", "probability", "row_start", "successor")


def version_1_fingerprint(env: Any) -> str:
    """What a migrated checkpoint holds as the fingerprint of `env`."""
    return PREFIX + _digest(env)


def _digest(env: Any) -> str:
    if isinstance(env, ChangingEnvironment):
        stages = [_digest(stage) for stage in env.environments], list(env.changes)
        return hashlib.sha256(repr(stages).encode()).hexdigest()
    if env.goal is not None or env.has_budgets:  # version 1 counted no such regret, so none can be carried on
        return ""
    if isinstance(env.mdp, LayeredMDP):
        model = ("Dynamics", *((name, getattr(env.mdp.dynamics, name)) for name in _DYNAMICS))
    else:
        model = (*env.mdp.rows, env.mdp.initial)
    digest = hashlib.sha256()
    _feed(digest, (model, env.mean_loss, env.noise, env.adversary))
    return digest.hexdigest()


def _feed(digest: Any, part: Any) -> None:
    if isinstance(part, Struct):
        fields = (item for item in part.__getstate__().items() if item[0] != "_is_sealed")
        _feed(digest, (type(part).__name__, *sorted(fields)))
    elif isinstance(part, tuple):
        for item in part:
            _feed(digest, item)
    elif isinstance(part, np.ndarray):
        digest.update(np.ascontiguousarray(part).data)
    elif isinstance(part, str | int | float):
        digest.update(repr(part).encode())
    else:
        digest.update(getattr(part, "__qualname__", type(part).__name__).encode())
