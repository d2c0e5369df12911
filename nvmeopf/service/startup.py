"""`up`, and what it would do. Hold the cluster's lock."""

from nvmeopf.node.fleet import in_parallel
from nvmeopf.schema.cluster import Change, Up
from nvmeopf.service import differences, fallback, lifecycle
from nvmeopf.service.context import Context
from nvmeopf.service.placement import inventory
from nvmeopf.service.proposal import Proposal
from nvmeopf.service.rollout import preview, propose, roll_out


def _propose(context: Context, request: Up) -> Proposal:
    spec = request.cluster or fallback.fallback_spec(context)
    return propose(context, spec, adopt=request.adopt, erase=request.erase)


def preview_up(context: Context, request: Up) -> list[Change]:
    proposal = _propose(context, request)
    names = [each.name for each in proposal.targets if not proposal.is_stopped_by_name(each)]

    def is_served(name: str) -> bool:
        return name in proposal.old.targets and proposal.old_site(name).is_served()

    changes, served = preview(proposal), in_parallel(is_served, names)
    return changes + differences.starts(n for n, up in zip(names, served, strict=True) if not up)


def bring_up(context: Context, request: Up) -> list[Change]:
    proposal = _propose(context, request)
    places = differences.places(context) if request.adopt else {}
    changes = roll_out(proposal, patient=True)
    lifecycle.start(context, [each.name for each in proposal.targets], adopt=request.adopt)
    before = {name: row.restored_instance for name, row in proposal.old.targets.items()}
    after = inventory(context).targets.values()
    changes += differences.starts(
        r.name for r in after if r.restored_instance != before.get(r.name)
    )
    if request.adopt:
        changes += differences.adoptions(places, differences.places(context))
    return changes
