"""Searches sit above the flow: each proposes plans, has them written, and asks how they really run."""

from __future__ import annotations

from dataclasses import replace

from oxq.config import Config, steps_of
from oxq.data.split import Split
from oxq.facts.parts import BudgetOutcome, Tuning
from oxq.graph import Feed, Graph
from oxq.search.accuracy import best_candidate
from oxq.search.budget import Budget, meet
from oxq.search.evaluator import Evaluator
from oxq.search.tune import Finalist, tune
from oxq.stages import Candidate, lowered


def search(
    graph: Graph, samples: Split, evaluator: Evaluator, config: Config, feed: Feed, faulty: frozenset[str]
) -> tuple[Candidate, BudgetOutcome | None, Tuning | None]:
    """The most faithful plan; then, as asked, the budget met and the fastest alternative.

    `feed` is what is timed, and `faulty` names the rewrites to leave out.
    """
    budget = Budget(config, evaluator, samples)

    def finish(graph: Graph, without: frozenset[str] = frozenset()) -> Finalist:
        steps = steps_of(config, generated=samples.fit.generated)
        calls = evaluator.inside(samples.fit, graph)
        start = lowered(graph, calls, evaluator.target, steps, evaluator.judge.tasks, without | faulty)
        candidate = best_candidate(replace(start, coded_outputs=config.io != "float"), samples, evaluator)
        return meet(budget, candidate) if budget.is_set else (candidate, None)

    (candidate, outcome), tuning = finish(graph), None
    if config.tune and (outcome is None or outcome.met):
        (candidate, outcome), tuning = tune(graph, (candidate, outcome), finish, samples, evaluator, feed, config)
    return candidate, outcome, tuning
