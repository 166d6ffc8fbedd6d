"""Version 2 to version 3, in which the practical rules changed. What a learner had learned seeds the new rule."""

from typing import Any

import numpy as np

from occupancy.errors import real
from occupancy.storage.arrays import shaped
from occupancy.storage.documents import Fields

_HEAVY_TAILED = ("HTFTRLOM", "HTFTRLUOB")
_WITH_WIDTHS = ("UCRL2", "EpisodicUCRL2", "UCBVI", "QLearning", "PSRL", "EpisodicPSRL")


def _is_adaptive(name: str, settings: dict[str, Any]) -> bool:
    if name in (*_HEAVY_TAILED, "TsallisINF"):
        return settings.get("loss_range" if name == "TsallisINF" else "sigma") is None
    switches = (settings.get(key) is not False for key in ("tight_floor", "average_losses"))
    usually = settings.get("preset") != "paper" and all(switches) and not isinstance(settings.get("centring"), dict)
    return name != "FTRL" and (usually if settings.get("adaptive") is None else settings["adaptive"])


def _finds_origin(name: str, settings: dict[str, Any]) -> bool:
    return name in _HEAVY_TAILED and settings.get("preset") != "paper" and settings.get("origin") is None


def upgrade_settings(name: str, settings: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """A told learner keeps its constants and its origin. An adaptive one's `C` and `width_scale` have new scales."""
    if name in _WITH_WIDTHS and _is_adaptive(name, settings):
        return settings | {"width_scale": None}
    if name not in _HEAVY_TAILED or settings.get("preset") == "paper":
        return settings
    kept = {"C": 8.0, "beta": 2.0, "origin": state.get("origin", 0.0) if "gain" in state else 0.0}
    kept |= {key: value for key, value in settings.items() if value is not None or key not in kept}
    return kept | {"C": real("C", kept["C"]) / 8} if _is_adaptive(name, settings) else kept


def has_earlier_rule(name: str, settings: dict[str, Any], losses: Any) -> bool:
    """Whether a trace's learner was adaptive, or moved its origin after its first 16 losses."""
    if _is_adaptive(name, settings):
        return True
    if not _finds_origin(name, settings) or len(first := np.sort(np.ravel(losses)[:16].astype(float))) < 16:
        return False
    sigma = real("sigma", settings["sigma"]) or 1.0
    return bool(abs(first[8]) > min(sigma, sigma / 2 + first[-2] - first[1]))


def upgrade_state(state: Fields) -> dict[str, Any]:
    """A user's subclass has no name that we know, so the fields tell which rule a state is of."""
    if "faded_clock" in state:
        return _of_ftrl(state)
    return _of_optimism(state) if "records" in state else state


def _means(count: Any, mean: Any, squares: Any, sizes: Any, estimate: Any, noise: float) -> dict[str, Any]:
    """Each record is as if an estimator's phase had just ended. Its deviation stands in for its deepest dip."""
    deepest, zero = np.sqrt(squares / np.maximum(count, 1)), np.zeros(len(count))
    records = np.column_stack((count, mean, squares, sizes, deepest, estimate, zero, count, estimate, zero))
    return {"is_partial": True, "records": records, "squares": noise**2 * count.sum(), "deviation": noise}


def _of_ftrl(state: Fields) -> dict[str, Any]:
    """The counts were faded, the means counted from an origin, and the weighted sum was clipped."""
    count, mean, squares = (
        np.concatenate([shaped(key, state[f"{owner}_{key}"], (-1,)) for owner in ("own", "shared")])
        for key in ("count", "mean", "squares")
    )
    count, noise, clock = np.ceil(count), real("noise", state["noise"]), state["clock"]
    mean, unit = mean + state["origin"], noise + real("spread", state["spread"])
    lowest = mean[count > 0].min() if count.any() else 0.0
    centre = np.where(count > 0, mean, lowest)[: np.size(state["own_count"])]
    units = {"lowest": lowest, "unit": unit, "has_unit": True} if unit else {"lowest": lowest}
    sums = {
        "centre": centre,
        "weighted": 0 * centre,
        "weights": np.full(len(centre), clock),
        "solved_at": clock,
        "stability": clock * noise**2,
    }
    return state | _means(count, mean, squares, np.sqrt(count * squares), mean, noise) | units | sums


def _of_optimism(state: Fields) -> dict[str, Any]:
    """The estimators' summaries were on other scales. Q-learning kept each value as losses and a number of steps."""
    old = shaped("records", state["records"], (-1, 12)).T
    means = _means(old[0], old[1], old[2], old[3], np.where(old[11] > 0, old[9], old[1]), real("noise", state["noise"]))
    upgraded = {key: value for key, value in state.items() if not key.startswith("summar")} | means
    if "updates" in state:
        values = shaped("values", state["values"], (8 * np.size(state["updates"]), -1))
        losses, steps = values[0::8], values[1::8]
        ahead = (losses - steps * state["lowest"]) / state["unit"] + steps * min(state["margin"], 0.2)
        upgraded |= {"ahead": ahead, "variance": values[2::8], "Q": values[7::8], "next_survey": 0}
    return upgraded
