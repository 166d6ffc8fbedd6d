"""Documents of earlier format versions, brought up to the present one as they are read.

`UPGRADES[v]` gives the fields that differ in version v + 1. So far only documents with a learner have any. Nothing
else in the package knows an old format.
"""

from typing import Any

from occupancy.storage import from_version_1, from_version_2
from occupancy.storage.documents import VERSION, Fields
from occupancy.storage.learners import learner_type
from occupancy.storage.records import AccountsRecord, Described, checked
from occupancy.storage.version_1_fingerprint import PREFIX


def _from_version_1(document: Fields, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    upgraded = {"learner": document["learner"] | {"settings": from_version_1.upgrade_settings(name, settings)}}
    if "state" in document:
        upgraded["state"] = from_version_1.upgrade_state(name, Fields("state", document["state"]), document["model"])
    if "accounts" in document:
        accounts = checked("accounts", document["accounts"], AccountsRecord)
        upgraded["accounts"] = {"fingerprint": PREFIX + accounts.fingerprint, "progress": accounts.progress}
    return upgraded


def _from_version_2(document: Fields, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    state = Fields("state", document.get("state", {}))
    if name == "custom":
        if state.get("inherited") is None:
            return {}
        return {"state": state | {"inherited": from_version_2.upgrade_state(Fields("state", state["inherited"]))}}
    upgraded = {"learner": document["learner"] | {"settings": from_version_2.upgrade_settings(name, settings, state)}}
    if "state" in document:
        upgraded["state"] = from_version_2.upgrade_state(state)
    if "losses" in document:
        upgraded["earlier_rule"] = from_version_2.has_earlier_rule(name, settings, document["losses"])
    return upgraded


UPGRADES = {1: _from_version_1, 2: _from_version_2}


def migrated(document: Fields, version: int) -> Fields:
    """A document that was written in `version`, as it would be written now."""
    if version > VERSION:
        raise ValueError(f"it has version {version}, and this release reads up to {VERSION}; upgrade occupancy")
    for step in range(version, VERSION) if "learner" in document else ():
        learner = checked("learner", document["learner"], Described)
        document |= UPGRADES[step](document, learner_type(learner.type), learner.settings)
    return document
