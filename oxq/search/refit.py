"""Take the assignment of an earlier plan to a retrained model, with no search."""

from __future__ import annotations

from oxq.allocate.ways import PRICINGS
from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Graph, Node, Way
from oxq.graph.large_constants import weight_count
from oxq.ops import WEIGHT_OPS
from oxq.plan import Placement
from oxq.plan_files import Decisions
from oxq.rewrites.lower import OPTIONAL
from oxq.search.evaluator import Evaluator
from oxq.stages import Calibration, Candidate, Job, build, calibrated, with_accuracy_steps


def refit(
    graph: Graph, earlier: Decisions, samples: Samples, evaluator: Evaluator, faulty: frozenset[str]
) -> Candidate:
    """Calibrate and fit anew, with each node in the way that the plan gives it."""
    before = earlier.plan.placement
    steps = frozenset(earlier.provenance.steps)
    _check_structure(graph, before.graph)
    unused = frozenset(OPTIONAL).difference(earlier.provenance.rewrites)
    calls = evaluator.inside(samples, graph)
    has_blocks = bool(earlier.provenance.options.get("fused_blocks"))
    job = Job(
        calls,
        evaluator.target,
        evaluator.judge.tasks,
        unused | faulty,
        fused_blocks=has_blocks,
        decoder=samples.decoder,
    )
    calibration = with_accuracy_steps(calibrated(graph, job, steps), steps)
    twins = _twins(calibration.placement.graph, before)
    ways = {node: before.ways[twin] for node, twin in twins.items()}
    assignment = {node: way for node, way in ways.items() if _can_take(calibration, node, way)}
    return build(calibration, assignment, {node: before.reasons.get(twin, "") for node, twin in twins.items()})


def _check_structure(graph: Graph, before: Graph) -> None:
    for ours, theirs, fault in ((graph, before, "the plan lacks"), (before, graph, "this model lacks")):
        known = {origin for node in theirs.nodes for origin in node.origins}
        if odd := [node for node in ours.nodes if node.op in WEIGHT_OPS and node.origins and node.label not in known]:
            raise OxqError(
                f"--refit needs a model of the plan's structure and node names, but {fault} the layer "
                f"{odd[0].label!r}. Make a new plan with --save-plan."
            )


def _twins(graph: Graph, before: Placement) -> dict[Node, Node]:
    """Find, for each node, the plan's node that stands for the same one of the user's.

    Lowering gives several that do. A node with weights is matched with one that has them, and any other with one that
    is integer, if there is one.
    """

    def key(graph: Graph, node: Node) -> tuple[str, bool]:
        return node.label, node.op in WEIGHT_OPS or weight_count(graph, node) > 0

    known = {key(before.graph, node): node for node in before.graph.nodes if node in before.reasons}
    known |= {key(before.graph, node): node for node in before.graph.nodes if node in before.static}
    return {node: twin for node in graph.nodes if not node.pin and (twin := known.get(key(graph, node)))}


def _can_take(calibration: Calibration, node: Node, way: Way) -> bool:
    """Whether a node can have its twin's way. What cannot be static in this model stays as it is placed."""
    return not way.reads_codes or PRICINGS[way].applies(calibration.placement, calibration.costs, node)
