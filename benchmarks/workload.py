"""The step that every program is timed on. It imports no framework."""

import argparse
import random
import zlib

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP = 8
NEW_TOKENS = 64
LEARNING_RATE = 1e-6
FEEDBACK = "That is not right. Read the list again, and name the animals in the order they appear."
TEACHER = "{feedback}\n\nNow solve it correctly."

_FRAME = 30  # The tokens that the model's chat template puts around a user's message.
_WORDS = ("cat", "dog", "tree", "river", "stone", "bird", "house", "cloud", "fish", "road", "star")


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("method", choices=["grpo", "sdpo"])
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--prompts", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--micro-batch", type=int, help="Sequences in each of a peer's passes.")
    parser.add_argument("--top-k", type=int, help="For SDPO. By default, the whole vocabulary.")
    parser.add_argument("--remat", action="store_true", help="jaxrefl runs each layer again.")
    return parser.parse_args()


def prompts(count, tokens):
    """Distinct texts that come to exactly `tokens` tokens once they are rendered."""
    rng = random.Random(0)
    return ["The " + " ".join(rng.choices(_WORDS, k=tokens - _FRAME - 1)) for _ in range(count)]


def reward(reply):
    """Below 1, and different for any two replies of a group, so that no row can be skipped."""
    return zlib.crc32(reply.encode(errors="replace")) / 2**32
