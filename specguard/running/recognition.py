"""Whether a class is a hand-written buffer, by its name and by the names and parameters of its methods."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from collections.abc import Collection
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

#: Names are matched in snake case: `PPOBuffer` as `ppo_buffer`, and `storeTransition` as `store_transition`.
_HINT = re.compile(r"buf|mem|stor|replay|pool|bank|queue|^per$")
_HOLDER = re.compile(r"buffer|memory|storage|replay|(^|_)(buf|mem)$|^per$")
_ENDS_AS_HOLDER = re.compile(r"(buffer|memory|storage|replay)$", re.IGNORECASE)
_OF_STEPS = re.compile(
    r"replay|(rollout|experience|transition|trajectory|episode)s?_?(buf|mem|stor|pool|bank|queue)"
)
_OTHER_JOB = re.compile(
    r"(logger|handler|writer|meter|plotter|recorder|monitor|stats|statistics|metrics|tracker|profiler|viewer|tree|"
    r"sampler|noise|space|config|error|warning|wrapper|callback|hook)$|^test_"
)
_STEP = r"(transition|experience|exp|step|episode|trajectory|traj|rollout|path)s?"
_VERB = r"add|push|store|put|append|insert|remember|memori[sz]e"
_INSERT = re.compile(
    rf"({_VERB}|extend)(_({_STEP}|samples?|data|memory|batch|item|tuple|to_(buffer|memory)))?"
)
#: These insert only if their parameters, or the rest of their name, say so. `save(path)` does not.
_MAY_INSERT = re.compile(rf"(save|record|observe|write|feed|cache|collect|{_VERB})(_\w+)?")
#: These say what they insert, in a class of any name.
_INSERTS_STEPS = re.compile(rf"remember|put_data|({_VERB}|save|record)_(transition|experience)s?")
_SAMPLE = re.compile(
    r"(random_|get_)?sample(_(batch|buffer|memory|mini_?batch|transitions|experiences?|sequences?))?|recall|"
    r"(get|make|generate|random|next)_(mini_?)?batch(es)?|get_training_data|(mini_?batch|feed_forward|recurrent)_generator"
)
_REWARD = re.compile(r"(\w+_)?(rew|reward|rwd)s?(_\w+)?")
_WHOLE_STEP = re.compile(r"(transition|experience)s?")
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


class Candidate(NamedTuple):
    insert: tuple[str, ...]
    sample: tuple[str, ...]
    #: Whether the class is named like a buffer. It is False for an agent that stores its own steps.
    is_holder: bool
    #: For a near miss, why it is not taken for a buffer.
    doubt: str = ""


@functools.lru_cache(maxsize=1 << 16)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@functools.lru_cache(maxsize=1 << 16)
def _is_holder(name: str) -> bool:
    if not _HINT.search(name.lower()):  # as with nearly every class
        return False
    return bool(_HOLDER.search(_snake(name)) or _OF_STEPS.search(_snake(name)))


@functools.lru_cache(maxsize=1 << 16)
def _has_usual_name(method: str) -> bool:
    return any(pattern.fullmatch(_snake(method)) for pattern in (_INSERT, _INSERTS_STEPS, _SAMPLE))


def _may_carry_data(method: str) -> bool:
    return _has_usual_name(method) or bool(_MAY_INSERT.fullmatch(_snake(method)))


def body_may_be_buffer(body: CodeType) -> bool:
    """A quick test of a class statement that has not run yet."""
    holder, installed = _is_holder(body.co_name), _is_installed_file(body.co_filename)
    if holder and installed:
        return bool(_OF_STEPS.search(_snake(body.co_name))) or any(map(_may_carry_data, body.co_names))
    return holder or (not installed and any(map(_has_usual_name, body.co_names)))


def may_be_buffer(cls: type) -> bool:
    """The same for a class that exists."""
    return _is_holder(cls.__name__) or (not is_installed(cls) and any(map(_has_usual_name, vars(cls))))


def is_installed(cls: type) -> bool:
    """Whether the class is part of Python or of an installed package."""
    module = getattr(cls, "__module__", None)
    if module == "__main__" or not isinstance(module, str):
        return module != "__main__"
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if isinstance(file, str):
        return _is_installed_file(file)
    functions = (_as_written(member) for member in vars(cls).values() if type(member) is FunctionType)
    return next((_is_installed_file(function.__code__.co_filename) for function in functions), True)


@functools.cache
def _is_installed_file(file: str) -> bool:
    if "-packages" in file or file.startswith((_STANDARD_FOLDER, "<frozen")):
        return True
    return _is_installed_package(os.path.dirname(file))


@functools.cache
def _is_installed_package(folder: str) -> bool:
    """Whether the folder's top-level package lies beside pip's records, as after `pip install --target`."""
    parent = os.path.dirname(folder)
    if parent == folder or not os.path.exists(os.path.join(folder, "__init__.py")):
        return False
    try:
        return _is_installed_package(parent) or any(
            name.endswith(".dist-info") for name in os.listdir(parent)
        )
    except OSError:
        return False


def recognise(cls: type, libraries: Collection[str]) -> Candidate | None:
    """What the class looks like, or None if it is plainly no buffer. `libraries` have guards of their own."""
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if not packages.isdisjoint(("specguard", "logging", "io", "_io", *libraries)):
        return None
    if _OTHER_JOB.search(_snake(cls.__name__)) and not _OF_STEPS.search(_snake(cls.__name__)):
        return None
    names = [base.__name__ for base in cls.__mro__]
    holder, of_steps = any(map(_is_holder, names)), any(_OF_STEPS.search(_snake(name)) for name in names)
    own = not is_installed(cls)
    methods = _methods(cls, every=own and holder)
    stepwise = [name for name, parameters in methods.items() if _takes_step(name, parameters, holder)]
    plain = [name for name, parameters in methods.items() if parameters and _INSERT.fullmatch(_snake(name))]
    samples = [name for name in methods if _SAMPLE.fullmatch(_snake(name))]
    if holder and (of_steps or stepwise or (own and samples)) and (stepwise or plain):
        # `get()` hands out a rollout, and `get(index)` may hand out anything.
        samples += ["get"] * (not samples and methods.get("get") in ([], ["batch_size"]))
        return Candidate(tuple(dict.fromkeys(stepwise + plain)), tuple(samples), True)
    if not own:
        return None
    if stepwise:
        return Candidate(tuple(stepwise), tuple(samples), False)
    if plain and (holder or samples):
        doubt = "it has no sample method" if holder else "its name is not a buffer's"
        return Candidate(tuple(plain), tuple(samples), holder, doubt)
    if (holder and samples) or (
        of_steps and _ENDS_AS_HOLDER.search(cls.__name__) and not issubclass(cls, tuple)
    ):
        others = [name for name in methods if methods[name] and name not in samples and "load" not in name]
        others = sorted(set(others) - {"save"}, key=lambda name: (-len(methods[name]), name))
        doubt = "no method has the usual name of an insert" if others else "it has no insert method"
        return Candidate(tuple(others[:1]), tuple(samples), True, doubt)
    return None


def _takes_step(name: str, parameters: list[str], holder: bool) -> bool:
    """Whether the method's name or parameters show that it inserts a step of an environment."""
    name = _snake(name)
    if _INSERTS_STEPS.fullmatch(name):
        return bool(parameters)
    if not (_INSERT.fullmatch(name) or (holder and _MAY_INSERT.fullmatch(name))):
        return False
    has_reward = any(map(_REWARD.fullmatch, parameters)) or {"s", "a", "r"} <= set(parameters)
    return (has_reward and len(parameters) >= 3 - holder) or any(map(_WHOLE_STEP.fullmatch, parameters))


def _methods(cls: type, every: bool) -> dict[str, list[str]]:
    """The parameters of `every` public method, or of those with a telling name. `nn.Module`'s do not count."""
    found: dict[str, list[str]] = {}
    hidden: set[str] = set()
    for base in cls.__mro__:
        foreign = base is not cls and is_installed(base) and not _is_holder(base.__name__)
        for name, member in list(vars(base).items()):
            if not isinstance(name, str) or name in hidden or name.startswith("_"):
                continue
            hidden.add(name)
            if not (every or name == "get" or _may_carry_data(name)):
                continue
            member = _as_written(member)
            if type(member) is MethodDescriptorType and name == "append":  # of a list or a deque
                found[name] = ["item"]
            elif type(member) is FunctionType and not foreign and not inspect.iscoroutinefunction(member):
                found[name] = _parameters(member)
    return found


def _as_written(member: Any) -> Any:
    """The method behind a hook."""
    return vars(member).get("__specguard_original__", member) if type(member) is FunctionType else member


def _parameters(function: Any) -> list[str]:
    try:
        return [name.lower() for name in inspect.signature(function).parameters][1:]
    except (TypeError, ValueError):
        return []
