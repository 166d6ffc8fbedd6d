"""Documents of earlier format versions, brought up to the present one as they are read.

`UPGRADES[v]` turns version v into v + 1. Nothing else in the package knows an old format.
"""

from collections.abc import Callable
from typing import Any

from occupancy.storage import upgrade_ftrl, upgrade_optimistic, upgrade_practical
from occupancy.storage.documents import VERSION, Fields
from occupancy.storage.learners import learner_type
from occupancy.storage.records import AccountsRecord, Described, checked
from occupancy.storage.version_1_fingerprint import PREFIX

# Each is given the name of the learner's class, and returns what is not its business as it is.
_SETTINGS_FROM_1: tuple[Callable[[str, dict[str, Any]], dict[str, Any]], ...] = (
    upgrade_ftrl.upgrade_settings,
    upgrade_optimistic.upgrade_settings,
)
_STATES_FROM_1: tuple[Callable[[str, dict[str, Any]], dict[str, Any]], ...] = (upgrade_optimistic.upgrade_state,)


def _from_version_1(document: Fields) -> dict[str, Any]:
    if "learner" not in document:
        return document
    learner, upgraded = checked("learner", document["learner"], Described), dict(document)
    name, settings = learner_type(learner.type), dict(learner.settings)
    for upgrade in _SETTINGS_FROM_1:
        settings = upgrade(name, settings)
    upgraded["learner"] = {"type": learner.type, "settings": settings}
    if "state" in document:
        state = upgrade_ftrl.upgrade_state(name, Fields("state", document["state"]), document["model"])
        for upgrade in _STATES_FROM_1:
            state = upgrade(name, Fields("state", state))
        upgraded["state"] = state
    if "accounts" in document:
        accounts = checked("accounts", document["accounts"], AccountsRecord)
        upgraded["accounts"] = {"fingerprint": PREFIX + accounts.fingerprint, "progress": accounts.progress}
    return upgraded


def _from_version_2(document: Fields) -> dict[str, Any]:
    if "learner" not in document:
        return document
    learner, upgraded = checked("learner", document["learner"], Described), dict(document)
    name, state = learner_type(learner.type), Fields("state", document.get("state", {}))
    if learner.type == "custom":
        if state.get("inherited") is not None:
            upgraded["state"] = state | {
                "inherited": upgrade_practical.upgrade_state(Fields("state", state["inherited"]))
            }
        return upgraded
    upgraded["learner"] = {
        "type": learner.type,
        "settings": upgrade_practical.upgrade_settings(name, learner.settings, state),
    }
    if "state" in document:
        upgraded["state"] = upgrade_practical.upgrade_state(state)
    if "losses" in document:
        upgraded["earlier_rule"] = upgrade_practical.has_earlier_rule(name, learner.settings, document["losses"])
    return upgraded


UPGRADES = {1: _from_version_1, 2: _from_version_2}


def migrated(document: Fields, version: int) -> Fields:
    """A document that was written in `version`, as it would be written now."""
    if version > VERSION:
        raise ValueError(f"it has version {version}, and this release reads up to {VERSION}; upgrade occupancy")
    for step in range(version, VERSION):
        document = Fields(document.name, UPGRADES[step](document) | {"version": step + 1})
    return document
