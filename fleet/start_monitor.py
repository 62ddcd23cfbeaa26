"""`peergrad monitor`: from its flags to the monitor service, for shared data or private data."""

import time
from pathlib import Path

import numpy as np

from peergrad.base.errors import InputError
from peergrad.deploy.access import Access, Options
from peergrad.experiments.runner import fresh_folder
from peergrad.fleet.member import Member
from peergrad.fleet.monitor_scoring import PrivateScoring, SharedScoring
from peergrad.fleet.recorder import MonitorState, Recorder
from peergrad.monitor.service import MonitorService
from peergrad.results.folder import RunFolder
from peergrad.results.summary import RunSummary
from peergrad.scenario import Scenario


async def start_monitor(
    options: Options, out: Path | None, prometheus: str | None
) -> tuple[RunSummary, Scenario, RunFolder]:
    """Until the run is over. The first of these is its summary."""
    if prometheus:
        from peergrad.monitor.prometheus import check_address

        check_address(prometheus, "live")
    member = Member(options, Access(options), None)
    with member.sockets, np.errstate(all="ignore"):
        kept = member.state.load("monitor", MonitorState) or MonitorState("", time.time())
        if kept.folder and out and out.absolute() != Path(kept.folder):
            raise InputError(f"This --state goes on in {kept.folder}. Leave --out away.")
        if out and not kept.folder:
            RunFolder(out).check_free("by giving the --state that it had")
        await member.enquire()
        with member.reading():
            private = member.scenario.data.is_private
            scoring = PrivateScoring(member) if private else SharedScoring(member, kept.consumed)
        keys = [*filter(None, member.keys_of([*range(scoring.network.nodes)]).values())]
        listen = member.listen_config()
        service = MonitorService(
            member.sockets, listen, scoring.max_bytes, keys, scoring.keeper, prometheus
        )
        member.introduce(service.socket, service.address)
        name = (options.scenario or Path(member.scenario.data.source)).stem
        folder = RunFolder(kept.folder or out or fresh_folder(name))
        with folder.locked():
            summary = folder.read_json(folder.summary)
            if not (summary and summary["status"] == "finished"):
                summary = await Recorder(member, service, scoring, kept, folder).run()
    return summary, member.scenario, folder
