"""One self-contained HTML page from any suites' results."""

from everlearn.core.errors import needing_extra

with needing_extra("bench", "The report"):
    from everlearn.bench.report.files import read_results, write_report
    from everlearn.bench.report.page import render

__all__ = ["read_results", "render", "write_report"]
