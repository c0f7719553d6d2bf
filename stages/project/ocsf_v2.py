"""`ocsf@2`: the table `tool_calls`, with a row for each event in the OCSF log of a run, or of each run of a study.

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
    logs, recorded = {}, task.settings(Recorded)
    for each in Runs(task):
        with Sealed(each.task) as sealed:
            if shipped := sealed.with_role(paths.OCSF):
                logs[each.label] = shipped
    if logs or not recorded.optional:
        # Imported late: a study without a log needs no second pyarrow, and an export would hold it beside RAES.
        from evibag.stages.project import ocsf_table

        ocsf_table.write(task, logs, recorded.libraries["pyarrow"])
