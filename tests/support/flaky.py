"""A service for `numbered_cases` whose answers vary from call to call, as a model's do."""

import random
import threading
from collections import Counter

HOLDS = {
    "id": "holds",
    "metric": "correct",
    "kind": "non_inferiority",
    "margin": 0.05,
    "about": "these_cases",
}


def flaky(rates, seed=0, case_of=lambda request: request.json["n"]):
    """Case `n` is right at `rates.get(n, 1)`. Its kth answer is the same in every test run."""
    calls, lock = Counter(), threading.Lock()

    def answer(request):
        n = case_of(request)
        with lock:
            calls[n] += 1
            right = random.Random(f"{seed} {n} {calls[n]}").random() < rates.get(n, 1)
        return {"answer": n if right else -1}

    return answer
