"""Searches sit above the flow: each proposes plans, has them written, and asks how they really run."""

from __future__ import annotations

from oxq.config import Config, steps_of
from oxq.graph import Feed, Graph
from oxq.load.split import Split
from oxq.report.facts import BudgetOutcome, Tuning
from oxq.search.budget import Budget, meet
from oxq.search.judge import Judge
from oxq.search.steps import Draft, best_draft
from oxq.search.tune import Finished, tune


def search(
    graph: Graph, samples: Split, judge: Judge, config: Config, feed: Feed
) -> tuple[Draft, BudgetOutcome | None, Tuning | None]:
    """The most faithful plan; then, as asked, the budget met and the fastest alternative. `feed` is what is timed."""
    budget = Budget(config, judge, samples)

    def finish(graph: Graph, without: frozenset[str] = frozenset()) -> Finished:
        draft = best_draft(graph, samples, steps_of(config, generated=samples.fit.generated), judge, without)
        return meet(budget, draft) if budget.is_set else (draft, None)

    (draft, outcome), tuning = finish(graph), None
    if config.tune and (outcome is None or outcome.met):
        (draft, outcome), tuning = tune(graph, (draft, outcome), finish, samples, judge, feed, config.threads)
    return draft, outcome, tuning
