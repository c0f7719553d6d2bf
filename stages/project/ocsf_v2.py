"""The stage for `ocsf@2`: the table `tool_calls`, with a row for each event in each run's OCSF log.

The log itself ships once, unchanged. Nothing is classified here, and nothing is checked against an OCSF schema, so the
log is called aligned and never conformant.
"""

from __future__ import annotations

from evibag.bundle import paths
from evibag.stages.project.declaration import Runs
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task


def run(task: Task) -> None:
    """Find the runs' logs and write their table. If nobody asked for it and no run has a log, give no output."""
    logs, recorded = {}, task.settings(Recorded)
    for each in Runs(task):
        with Sealed(each.task) as sealed:
            if shipped := sealed.with_role(paths.OCSF):
                logs[each.label] = shipped
    if logs or not recorded.optional:
        # Imported late, so that a study without a log does not load pyarrow for this stage.
        from evibag.stages.project import ocsf_table

        ocsf_table.write(task, logs, recorded.libraries["pyarrow"])
