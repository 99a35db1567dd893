"""Tunix's side of compare.py: its GRPO learner and in-process sampler, in float32, with no KL."""

import json
import time

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import optax
import transformers
import workload
from tunix.models.llama3 import model, params
from tunix.rl import rl_cluster
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout import base_rollout


def load(mesh):
    folder = huggingface_hub.snapshot_download(workload.MODEL, allow_patterns=["model.safetensors"])
    c = transformers.AutoConfig.from_pretrained(workload.MODEL)
    config = model.ModelConfig(
        num_layers=c.num_hidden_layers,
        vocab_size=c.vocab_size,
        embed_dim=c.hidden_size,
        hidden_dim=c.intermediate_size,
        num_heads=c.num_attention_heads,
        head_dim=c.head_dim,
        num_kv_heads=c.num_key_value_heads,
        rope_theta=c.rope_parameters["rope_theta"],
        norm_eps=c.rms_norm_eps,
        weight_tying=True,
    )
    return params.create_model_from_safe_tensors(folder, config, mesh, jnp.float32)


def main():
    a, marks = workload.arguments(), []
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:1], (1, 1)), ("fsdp", "tp"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.MODEL)
    roles = (rl_cluster.Role.ACTOR, rl_cluster.Role.REFERENCE, rl_cluster.Role.ROLLOUT)
    config = rl_cluster.ClusterConfig(
        role_to_mesh=dict.fromkeys(roles, mesh),
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optax.chain(
                optax.clip_by_global_norm(1), optax.adamw(workload.LEARNING_RATE)
            ),
            eval_every_n_steps=10**6,
            max_steps=a.steps + 1,
            mini_batch_size=a.prompts,
            rollout_micro_batch_size=a.prompts,
            train_micro_batch_size=(a.micro_batch or a.prompts * workload.GROUP) // workload.GROUP,
        ),
        rollout_config=base_rollout.RolloutConfig(
            max_tokens_to_generate=workload.NEW_TOKENS,
            max_prompt_length=a.prompt_tokens,
            kv_cache_size=a.prompt_tokens + workload.NEW_TOKENS,
            temperature=1.0,
            eos_tokens=[-1],  # No reply ends early.
        ),
    )

    def reward(prompts, completions, **_):
        marks.append(time.perf_counter())
        return [workload.reward(completion) for completion in completions]

    def rendered(text):
        chat = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)

    texts = list(map(rendered, workload.prompts(a.prompts * (a.steps + 1), a.prompt_tokens)))
    batches = [{"prompts": np.array(part)} for part in np.split(np.array(texts), a.steps + 1)]
    start = time.perf_counter()
    with mesh:
        cluster = rl_cluster.RLCluster(actor=load(mesh), tokenizer=tokenizer, cluster_config=config)
        algorithm = grpo_learner.GRPOConfig(num_generations=workload.GROUP, beta=0.0)
        grpo_learner.GRPOLearner(cluster, algorithm, reward).train(batches)
    # From one batch of rewards to the next is one update and one round of sampling.
    assert len(marks) == a.steps + 1
    print(json.dumps({"step": np.diff([start, *marks[1:]]).tolist()}))


if __name__ == "__main__":
    main()
