from llmspeed_lab.exercises import Attempt

LAUNCHER = "softmax"
HINT = [
    "What is `expf(300)` as a float?",
    "Subtracting the same number from a whole row does not change its softmax.",
    "Subtract the row's largest score, which a loop with `fmaxf` finds.",
]


def trials(attempt: Attempt) -> str:
    for cols, mean in [(1, 0), (attempt.random.randrange(33, 99), 0), (64, 300)]:
        x, out = mean + attempt.normal(3, cols), attempt.output(3, cols)
        run = attempt.run(f"rows of {cols} scores around {mean}", x, out, 3, cols)
        attempt.compare(out, lambda x: x.softmax(-1), x)
        attempt.require_at_most(run, "global_store_bytes", out.nbytes)
    return "Right for large scores too, with each result stored once."
