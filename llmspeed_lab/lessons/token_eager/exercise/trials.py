"""Lesson 70: RoPE on all the heads, and the cache's write, in one launch."""

import torch

from llmspeed_lab.exercises import FP32_EPSILON, Attempt, Expected

LAUNCHER = "rope"
HINT = [
    "The two loops on the host launch the same kernel again and again. What in a launch can stand "
    "for a loop?",
    "Launch `heads + kv_heads` blocks, and let `blockIdx.x` be the head. A block below `heads` "
    "writes to q. Any other has the key `blockIdx.x - heads`, and writes to the cache.",
    "Pass the kernel q, cache, heads, n_ctx and position. Its `out` is `head < heads ? q + head * "
    "D : cache + ((head - heads) * n_ctx + position) * D`, and it calls `rotate(qk + head * D, "
    "angles, out)`.",
]

D = 64


def trials(attempt: Attempt) -> str:
    for heads, kv_heads in [(32, 8), (1, 1), (3 * attempt.random.randrange(2, 7), 3)]:
        n_ctx = attempt.random.randrange(5, 12)
        position = attempt.random.randrange(1, n_ctx)
        qk, turns = attempt.normal(heads + kv_heads, D), attempt.normal(D // 2)
        angles = torch.stack([turns.cos(), turns.sin()])
        q, cache = attempt.output(heads, D), attempt.output(kv_heads, n_ctx, D)
        trial = f"{heads} queries and {kv_heads} keys, at position {position} of {n_ctx}"
        run = attempt.run(trial, qk, angles, q, cache, heads, kv_heads, n_ctx, position)

        (x, y), (cos, sin) = qk.double().chunk(2, 1), angles.double()
        exact = torch.cat([x * cos - y * sin, y * cos + x * sin], 1)
        slack = 2 * FP32_EPSILON * (x.abs() + y.abs()).repeat(1, 2)
        attempt.expect(q, Expected(exact[:heads], slack[:heads]), "q")
        attempt.require(
            cache[:, torch.arange(n_ctx) != position].isnan().all().item() is True,
            "it writes to other positions of the cache, which belong to other tokens",
        )
        attempt.expect(cache[:, position], Expected(exact[heads:], slack[heads:]), "new_keys")
        attempt.require(
            run.usage.launches == 1,
            f"the values are right, but it takes {run.usage.launches} launches, and one will do",
        )
        attempt.require(
            run.usage.most_stored_bytes <= D * qk.element_size(),
            "it is one launch, but a thread works through several heads while the rest of the GPU "
            "has nothing to do: give each head threads of its own",
        )
    return "Every head is rotated and the keys are in the cache, in one launch."
