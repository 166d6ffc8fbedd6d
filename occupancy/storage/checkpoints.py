"""A learner, with what it has learned and the accounts of its runs, as the fields of a document."""

import copy
from typing import Any, NamedTuple

from occupancy.algorithms.adapters import Adapter, as_learner, runs_on_its_core
from occupancy.algorithms.continuing import ContinuingCore
from occupancy.algorithms.episodic import EpisodicCore
from occupancy.algorithms.learner import Learner, running
from occupancy.algorithms.state import read_state, write_state
from occupancy.algorithms.users_state import offers_state, read_own, write_own
from occupancy.errors import whole
from occupancy.storage.documents import Fields
from occupancy.storage.learners import encode_learner, is_built_in, learner_builder
from occupancy.storage.records import AccountsRecord, Described, Record, checked

CHECKPOINT_FIELDS = ("model", "learner", "state", "accounts", "result")


class _UsersState(Record):
    rounds: int
    own: dict[str, Any]
    inherited: dict[str, Any] | None = None  # from the built-in learner that it extends


class _SavedAccounts(NamedTuple):
    """Stands in for the simulator of a learner's last run, until the next run resumes from it."""

    fingerprint: str
    saved: dict[str, Any]

    def progress(self) -> dict[str, Any]:
        return self.saved


def can_checkpoint(learner: Any) -> bool:
    """Whether it is one of our learners, a compiled one, or one that offers its state."""
    agent = learner.agent if isinstance(learner, Adapter) else learner
    is_compiled = isinstance(agent, EpisodicCore | ContinuingCore)
    return runs_on_its_core(agent) or is_compiled or (hasattr(agent, "update") and offers_state(agent))


def encode_checkpoint(learner: Any) -> dict[str, Any]:
    """The fields of a learner for which `can_checkpoint` holds."""
    agent = learner.agent if isinstance(learner, Adapter) else learner
    if is_built_in(agent) and runs_on_its_core(agent):
        with agent.lock:
            return encode_learner(agent) | {"state": read_state(agent)} | _encode_accounts(agent)
    with running(agent, is_stepped=True):  # a user's learner has no lock, so it must not be in a run
        state = {"rounds": getattr(agent, "_occupancy_rounds", 0), "own": read_own(agent)}
        if isinstance(agent, Learner):
            state["inherited"] = read_state(agent)
        described = {"type": "custom", "name": type(agent).__qualname__}
        return {"learner": described, "state": state} | _encode_accounts(agent)


def _accounts_name(agent: Any) -> str:
    return "accounts" if runs_on_its_core(agent) else "_occupancy_accounts"


def _encode_accounts(agent: Any) -> dict[str, Any]:
    accounts = getattr(agent, _accounts_name(agent), None)
    if accounts is None:
        return {}
    return {"accounts": {"fingerprint": accounts.fingerprint, "progress": copy.deepcopy(accounts.progress())}}


def restore_checkpoint(learner: Any, fields: Fields) -> Any:
    """Give a new learner the state and the accounts in `fields`. Returns it, or a new adapter for an adapter."""
    agent: Any = learner.agent if isinstance(learner, Adapter) else learner
    saved = checked("accounts", fields["accounts"], AccountsRecord) if "accounts" in fields else None
    described = checked("learner", fields["learner"], Described)
    if described.type != "custom":
        write_state(agent, Fields("state", fields["state"]))
    elif type(agent).__qualname__ != described.name:
        raise ValueError(f"the learner was a {described.name}, and this one is a {type(agent).__qualname__}")
    else:
        state = checked("state", fields["state"], _UsersState)
        if isinstance(agent, Learner):
            write_state(agent, Fields("the inherited state", state.inherited))
        write_own(agent, state.own)
        agent._occupancy_rounds = whole("rounds", state.rounds, least=0)
    accounts = saved and _SavedAccounts(saved.fingerprint, Fields("progress", saved.progress))
    setattr(agent, _accounts_name(agent), accounts)
    return as_learner(agent, learner.layout) if isinstance(learner, Adapter) else agent


def decode_checkpoint(fields: Fields, given: dict[str, Any]) -> Any:
    """The inverse of `encode_checkpoint`. A user's learner is not built, but `given` as "learner"."""
    described = checked("learner", fields["learner"], Described)
    if described.type != "custom":
        return restore_checkpoint(learner_builder(fields, given)(), fields)
    if given.keys() != {"learner"}:
        raise ValueError(
            f"the learner was your own {described.name}, and files hold no code; pass a new one, alone, as learner="
        )
    return restore_checkpoint(given["learner"], fields)
