"""An experiment's GRPO run by TRL. Only the tasks and the starting weights are jaxrefl's."""

import tempfile
import time

import datasets
import torch
import transformers
import trl

from study import records


def train(e):
    """A record like that of a jaxrefl run, with first attempts only. It cannot be resumed."""
    tasks, progress = e.task_set.train, _Progress(e)

    def reward(completions, completion_ids, index, **_):
        replies = [completion[0]["content"] for completion in completions]
        scores = [_score(reply, tasks[i]) for reply, i in zip(replies, index, strict=True)]
        progress.tokens += sum(map(len, completion_ids))
        return scores

    with tempfile.TemporaryDirectory() as folder:
        rows = [{"prompt": _chat(task), "index": i} for i, task in enumerate(tasks)]
        data = datasets.Dataset.from_list(rows)
        model = transformers.AutoModelForCausalLM.from_pretrained(e.model, dtype=torch.float32)
        given = {"train_dataset": data, "callbacks": [progress], "optimizers": _adamw(e, model)}
        trl.GRPOTrainer(model, reward, args=_config(e, folder), **given).train()
    return {**progress.record, "version": trl.__version__}


def _adamw(e, model):
    """With a schedule of its own, as the warm-up in transformers takes its first step at rate 0."""
    o = e.optimizer
    adamw = torch.optim.AdamW(
        model.parameters(), e.learning_rate, (o.b1, o.b2), o.eps, o.weight_decay, fused=True
    )
    return adamw, torch.optim.lr_scheduler.LambdaLR(adamw, lambda n: o.factor(n + 1, e.steps))


def _config(e, folder):
    return trl.GRPOConfig(
        output_dir=folder,
        seed=e.seed,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        max_grad_norm=e.optimizer.clip,
        loss_type="dapo",  # The mean over all the update's tokens.
        scale_rewards="group",
        beta=e.method.kl,
        num_generations=e.method.group_size,
        per_device_train_batch_size=e.batch_size * e.method.group_size,
        temperature=e.sampling.temperature,
        max_completion_length=e.sampling.max_new_tokens,
        max_steps=e.steps,
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )


class _Progress(transformers.TrainerCallback):
    """Evaluates where the experiment would, and stops at its budget."""

    def __init__(self, e):
        self.e, self.tokens, self.seconds = e, 0, 0.0
        self.record = {"processor": records.processor(), "tasks": len(e.task_set.held_out)}
        self.record |= {key: [] for key in ("steps", "tokens", "seconds", "first_attempt")}

    def on_train_begin(self, args, state, control, **given):
        self._evaluate(0, **given)

    def on_step_begin(self, *_, **__):
        self.began, self.before = time.perf_counter(), self.tokens

    def on_step_end(self, args, state, control, **given):
        self.seconds += time.perf_counter() - self.began
        control.should_training_stop = self.tokens >= self.e.token_budget
        if control.should_training_stop or self.e.schedule.is_evaluated(
            state.global_step, self.before, self.tokens
        ):
            self._evaluate(state.global_step, **given)

    def _evaluate(self, step, model, processing_class, **_):
        held_out, tokenizer, scores = self.e.task_set.held_out, processing_class, []
        for start in range(0, len(held_out), 50):
            tasks = held_out[start : start + 50]
            chats = [_chat(task) for task in tasks]
            texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
            ids = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
            limit = self.e.sampling.max_new_tokens
            made = model.generate(**ids, do_sample=False, max_new_tokens=limit, use_cache=True)
            replies = tokenizer.batch_decode(made[:, ids.input_ids.shape[1] :], True)
            scores += map(_score, replies, tasks)
        point = {"steps": step, "tokens": self.tokens, "seconds": round(self.seconds)}
        for key, value in (point | {"first_attempt": sum(scores) / len(scores)}).items():
            self.record[key].append(value)
        print(f"TRL, step {step}: first attempt {sum(scores) / len(scores):.0%}", flush=True)


def _chat(task):
    return [{"role": message.role, "content": message.content} for message in task.prompt]


def _score(reply, task):
    return task.verifier(reply, task).score
