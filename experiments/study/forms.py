"""The prompts in which the screened methods ask for a second reply or for a reflection.

Each form takes a failure and an unrelated task. It gives contexts, and the reply to teach in each.
"""

from jaxrefl import Message, methods, prompts


def _retry(show):
    return lambda failure, other: [(show(failure, failure.opening), failure.task.answer)]


def _told(template, *, first=False, role="user", **fields):
    """The task with `template` added. Each of the `fields` is itself a template."""

    def form(failure, other):
        given = {name: prompts.fill(x, failure).content for name, x in fields.items()}
        message = prompts.fill(template, failure, role=role, **given)
        if first:
            context = prompts.note("{text}", first=True, text=message.content)(failure.opening)
        else:
            context = prompts.extend(failure.opening, message)
        return [(context, failure.task.answer)]

    return form


def _reflected(ask, layout, template, field, *, first=False):
    """A reflection that restates the hint in `layout`, and a reply that has read it in `field`."""

    def form(failure, other):
        hint, opening = failure.task.metadata["hint"], failure.opening
        advised = prompts.note(template, first=first, **{field: hint})(opening)
        return [(ask(failure, opening), layout.format(hint)), (advised, failure.task.answer)]

    return form


def _erl(failure, other):
    """Half of its memories are unrelated advice, as they are in a run."""
    hint, (system, question) = failure.task.metadata["hint"], failure.opening
    memory = other.metadata["hint"] if len(hint) % 2 else system.content
    asked = prompts.fill(methods.ERL().ask, failure, memory=memory)
    advised = (Message("system", hint), question)
    return [([asked], f"<prompt>{hint}</prompt>"), (advised, failure.task.answer)]


def _experiential(failure, other):
    method = methods.ExperientialLearning()
    ask = lambda e, _: [prompts.fill(method.ask, e, rubric=e.feedback.text)]  # noqa: E731
    layout = "<score>2</score><advice>{}</advice>"
    return _reflected(ask, layout, method.hint, "advice", first=True)(failure, other)


def _lanpo(failure, other):
    """Its lessons are drawn from successes, and are read on other tasks."""
    method, task = methods.LANPO(), failure.task
    said = (*failure.opening, Message("assistant", task.answer))
    transcript = "\n".join(f"{message.role}: {message.content}" for message in said)
    asked = prompts.fill(method.ask.template, transcript=transcript)
    advised = prompts.note(method.hint, lessons=other.metadata["hint"])(failure.opening)
    return [([asked], f"<advice>{task.metadata['hint']}</advice>"), (advised, task.answer)]


def _reflect_retry_reward(failure, other):
    """It sees only a verdict, so its reflection is a guess at the hint."""
    method, task = methods.ReflectRetryReward(), failure.task
    asked, hint = method.ask(failure, failure.opening), task.metadata["hint"]
    again = prompts.fill(method.show.template, state=failure.opening[-1].content)
    return [(asked, hint), ((*asked, Message("assistant", hint), again), task.answer)]


def _fcp(failure, other):
    method = methods.FCP()
    praised = prompts.note(method.condition, first=True, feedback=method.praise)
    return [(praised(failure.opening), failure.task.answer)]


_GOLF, _LAMER, _R3L, _SDPO = methods.GOLF(), methods.LaMer(), methods.R3L(), methods.SDPO()
_REPORT = "<verdict>failed</verdict><turn>1</turn><advice>{}</advice>"
FORMS = {
    "coached": _told(methods.Coached().with_feedback),
    "cocos": _retry(methods.CoCoS().show),
    "critique-grpo": _retry(methods.CritiqueGRPO().show),
    "critique-post-edit": _retry(methods.CritiquePostEdit().show),
    "erl": _erl,
    "exit": _told(methods.ExIt().improve, solution="{reply}"),
    "experiential-learning": _experiential,
    "fcp": _fcp,
    "feedback-guided-rl": _told(methods.FeedbackGuidedRL().prefill, role="prefill"),
    "golf": _told(_GOLF.refine, failures=_GOLF.each),
    "herl": _retry(methods.HeRL().show),
    "lamer": _reflected(_LAMER.ask, "{}", _LAMER.show.template, "reflections"),
    "lanpo": _lanpo,
    "murphy": _retry(methods.Murphy().show),
    "r3l": _reflected(_R3L.ask, _REPORT, _R3L.hint, "advice"),
    "refinerl": _retry(methods.RefineRL().show),
    "reflect-retry-reward": _reflect_retry_reward,
    "reflectrl": _told(methods.ReflectRL().hint, solution="{reply}"),
    "rltf": _retry(methods.RLTF().show),
    "sdpo": _told(_SDPO.with_feedback),
    "sdpo, with a solution": _told(_SDPO.with_solution, solution="{answer}"),
    "serl": _told(methods.SERL().hint, hindsight="{feedback}"),
    "ufo": _retry(methods.UFO().show),
}
