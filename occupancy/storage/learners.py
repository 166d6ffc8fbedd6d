"""A learner's class and settings as the fields of a document, and back."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from occupancy.algorithms.registry import LEARNER_CLASSES, shape_arguments
from occupancy.errors import one_of
from occupancy.mdp.layout import Layout
from occupancy.options import call
from occupancy.storage.documents import Fields
from occupancy.storage.models import POLYTOPE_FIELDS, decode_model, decode_polytope, encode_model, encode_polytope
from occupancy.storage.records import Described, checked
from occupancy.storage.settings import decode_setting, encode_setting


def is_built_in(learner: object) -> bool:
    """Whether a file can name this learner's class."""
    return LEARNER_CLASSES.get(type(learner).__name__) is type(learner)


def learner_type(spelling: Any) -> Any:
    """The name of the class that a file means, whatever its case and its hyphens."""
    names = {name.lower(): name for name in LEARNER_CLASSES}
    return names.get(re.sub(r"\W", "", str(spelling)).lower(), spelling)


def encode_learner(learner: Any) -> dict[str, Any]:
    """The fields "model" and "learner", from which `learner_builder` builds it anew."""
    settings = {name: encode_setting(value) for name, value in learner.settings.items()}
    polytope = learner.polytope if getattr(learner, "has_fixed_polytope", False) else None
    model = encode_model(learner.layout) if polytope is None else encode_polytope(polytope)
    kind = type(learner).__name__ if is_built_in(learner) else "custom"
    return {"model": model, "learner": {"type": kind, "settings": settings}}


def learner_builder(fields: Fields, given: dict[str, Any]) -> Callable[..., Any]:
    """What builds the learner that the fields describe. Settings that are `given` take the place of theirs."""
    described = checked("learner", fields["learner"], Described)
    if described.type == "custom":
        raise ValueError("the learner was your own, so there is no reference to build")
    kind = LEARNER_CLASSES[one_of("learner", learner_type(described.type), tuple(LEARNER_CLASSES))]
    stored = described.settings
    settings = {name: decode_setting(name, value) for name, value in stored.items() if name not in given} | given
    inherited = {"index_base": fields.get("index_base", 0)}
    own = Fields("model", inherited | Fields("model", fields["model"], POLYTOPE_FIELDS))
    model = decode_model(own)
    if own.keys() & {"discount", "goal", "costs", "budgets"}:
        model = decode_polytope(own, model)
    layout = model if isinstance(model, Layout) else model.layout
    known = {"mdp": model} | shape_arguments(layout)
    wanted = {name: known[name] for name in inspect.signature(kind).parameters if name in known}
    return functools.partial(call, kind.__name__, kind, **wanted | settings)
