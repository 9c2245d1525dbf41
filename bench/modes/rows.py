"""The rows of workloads.toml, and the extra ones."""

from ..run import Run
from ..workloads import suite


def main(run: Run) -> None:
    rows = run.measure(suite(run.machine.device))
    headline = [row for row in rows if row.headline]
    run.report.add_summary("Headline", headline)
    run.report.add_rows("Headline rows", headline)
    run.report.add_rows("Extra rows", [row for row in rows if not row.headline])
