"""The mistakes in an experiment that can be found before any weights are read."""

from collections.abc import Iterable, Mapping, Sequence

from jaxrefl import from_trl, models
from jaxrefl.acting import Role, rewarding
from jaxrefl.chat.chat_format import CANNOT_SEE
from jaxrefl.episodes import Task
from jaxrefl.errors import NothingToLearn, require
from jaxrefl.learning.moe import MoE
from jaxrefl.learning.terms import Term
from jaxrefl.messages import chat
from jaxrefl.tasks.adapters import trl_functions
from jaxrefl.tasks.lazy import graders, representatives
from jaxrefl.training.experiment import Experiment
from jaxrefl.training.method import Method

_PICTURES_TRIED = 1000


def check_rewards(method: Method, tasks: Sequence[Task]) -> None:
    for reward in rewarding.nested([stage.reward for stage in method.stages()]):
        for task in representatives(tasks):
            reward.check(task)


def check_method(experiment: Experiment) -> str | None:
    """Raises if the method refuses the tasks. Returns why it could learn nothing, if that is so."""
    tasks, method = experiment.task_set, experiment.method
    verifiers = graders(tasks.train, tasks.held_out)["verifier"]
    from_trl.refuse_function(verifiers, "verifier")
    try:
        method.check(representatives(tasks.train))
        _check_success_is_known(method, verifiers)
    except NothingToLearn as error:
        # A judge replaces the verifiers' feedback.
        return None if experiment.reward else str(error)
    return None


def _check_success_is_known(method: Method, verifiers: Iterable[object]) -> None:
    needy = [type(stage).__name__ for stage in method.stages() if stage.needs_success]
    for rewards in filter(None, map(trl_functions.within, verifiers)):
        if needy and rewards.decider is None:
            raise NothingToLearn(
                f"{needy[0]} needs to know which replies are right. Name the function that says "
                f"so, with trl_rewards(..., solved=NAME). There are: {', '.join(rewards.names)}."
            )


def check_terms(terms: Sequence[Term], method: Method) -> None:
    require(terms, f"{type(method).__name__}.terms() returned no term.")
    for term in terms:
        require(isinstance(term, Term), f"A method's terms are Terms, not {term!r:.80}.")
    names = [term.name for term in terms]
    for name in names:
        require(names.count(name) == 1, f"Two terms are named {name!r}. Give each its own name.")
    # What a user's own `collect` puts on its rows is known only once it has run.
    hooks = [f for stage in method.stages() for f in (stage.collect, stage.learn, stage.step)]
    built_in = all(f.__module__.startswith("jaxrefl.") for f in hooks)
    arrays = {name for stage in method.stages() for name in stage.arrays}
    for term in terms:
        term.check(arrays if built_in else term.needs)
        _ = term.pairwise  # Tracing the loss checks its shape.


def check_moe(moe: MoE, trained: Iterable[models.ModelInfo]) -> None:
    if not any(info.config.experts for info in trained):
        for name in ("balance_loss", "freeze_router"):
            require(
                not getattr(moe, name),
                f"moe.{name} is set, but no model that is trained has experts.",
            )


def check_vision(vision: models.Vision, trained: Iterable[models.ModelInfo]) -> None:
    require(
        not vision.train or any(info.vision for info in trained),
        "vision.train is set, but no model that is trained has a vision encoder.",
    )


def check_judge(experiment: Experiment, roles: Mapping[str, Role], tasks: Iterable[Task]) -> None:
    if judge := experiment.reward:
        require(
            judge.model in roles,
            f"The reward's judge is the role {judge.model!r}, which the experiment does not have. "
            f"Add roles={{{judge.model!r}: Role(...)}}, or give the judge model='policy'.",
        )
        for task in tasks:
            judge.check(task)


def check_heads(
    terms: Sequence[Term], roles: Mapping[str, Role], infos: Mapping[str, models.ModelInfo]
) -> None:
    for name, info in infos.items():
        role, labels = roles[name], info.config.labels
        is_learnt = any(term.model in (name, role.starts_as) for term in terms)
        require(
            labels or not role.scalar_head or is_learnt,
            f"The role {name!r} must be a reward model, but {info.name} has no trained score head, "
            f"and no term trains one. Name one with --set roles.{name}.source=MODEL, or train "
            "one in a first stage, as with --set method.steps=N.",
        )
        require(
            not labels or role.heads <= labels,
            f"The role {name!r} needs {role.heads} outputs, but {info.name} has {labels}.",
        )


def check_vocabularies(terms: Sequence[Term], infos: Mapping[str, models.ModelInfo]) -> None:
    for term in terms:
        student = infos[term.model]
        for role in term.roles[1:]:
            other = infos[role]
            sizes_fit = other.config.vocab_size == student.config.vocab_size
            require(
                other.chat.vocabulary == student.chat.vocabulary
                and (sizes_fit or not term.needs_live_teacher),
                f"The term {term.name!r} compares {student.name} with {other.name} token by "
                "token, but their vocabularies differ.",
            )


def check_prompts(tasks: Iterable[Task], info: models.ModelInfo) -> None:
    limit = info.config.context_length
    for number, task in enumerate(tasks):
        messages = chat(task.prompt)
        # A token has at least a byte, so most prompts need no tokenizer. The first one is
        # rendered anyway, to try the template.
        size = sum(len(message.content.encode(errors="replace")) + 64 for message in messages)
        has_pictures = any(message.images for message in messages)
        require(
            info.vision or not has_pictures,
            f"The task {task.id!r} has a picture, but {info.name} reads only text. {CANNOT_SEE}",
        )
        if number == 0 or size + 1024 >= limit or (has_pictures and number < _PICTURES_TRIED):
            length = len(info.chat.render(messages)) if messages else 0
            require(
                length < limit,
                f"The prompt of task {task.id!r} has {length} tokens, but {info.name} has a "
                f"context of {limit}, and a reply needs room too.",
            )
