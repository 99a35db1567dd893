"""jaxrefl's side of compare.py, with default settings."""

import json
import time

import workload

import jaxrefl
from jaxrefl import methods


def experiment(method, prompts, prompt_tokens, steps, remat=None):
    def verifier(reply, task):
        return jaxrefl.Feedback(workload.reward(reply), workload.FEEDBACK)

    texts = workload.prompts(prompts * steps, prompt_tokens)
    return jaxrefl.Experiment(
        model=workload.MODEL,
        tasks=[jaxrefl.Task(str(i), text, verifier=verifier) for i, text in enumerate(texts)],
        method=method,
        sampling=jaxrefl.Sampling(
            max_new_tokens=workload.NEW_TOKENS, min_new_tokens=workload.NEW_TOKENS
        ),
        learning_rate=workload.LEARNING_RATE,
        batch_size=prompts,
        compute=jaxrefl.Compute(remat=remat),
    )


def main():
    a = workload.arguments()
    method = methods.GRPO(group_size=workload.GROUP)
    if a.method == "sdpo":
        method = methods.SDPO(
            group_size=workload.GROUP,
            divergence=jaxrefl.Divergence(alpha=0.5, top_k=a.top_k),
            success=None,
            with_feedback=workload.TEACHER,
        )
    e = experiment(method, a.prompts, a.prompt_tokens, a.steps, a.remat or None)
    trainer = jaxrefl.Trainer(e)
    update, began, steps, updates = trainer.learner.update, [], [], []

    def noted(*arguments, **options):
        began.append(time.perf_counter())
        update(*arguments, **options)

    trainer.learner.update = noted
    for _ in range(a.steps):
        metrics = trainer.step()
        updates.append(time.perf_counter() - began[-1])
        steps.append(metrics["seconds"])
        assert {len(e.turns[0].context) for e in trainer.episodes} == {a.prompt_tokens}
        assert metrics["sampled_tokens"] == a.prompts * workload.GROUP * workload.NEW_TOKENS
        assert metrics["grad_norm"] > 0 and not metrics.get("groups_without_gradient")
    print(json.dumps({"step": steps, "update": updates, "tokens": metrics["trained_tokens"]}))


if __name__ == "__main__":
    main()
