"""The report as plain data. docs/api.md gives the schema."""

import dataclasses
from typing import Any

import folder
from folder.options.advice import merged_flags
from folder.reports.explain.causes import Trace
from folder.results import CheckResult, Report

SCHEMA_VERSION = 1


def record(report: Report, title: str, trace: Trace | None) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "folder_version": folder.__version__,
        "model": title,
        "seconds": round(report.seconds, 4),
        "before": {"nodes": report.nodes_before, "bytes": report.bytes_before, "ops": report.ops_before},
        "after": {"nodes": report.nodes_after, "bytes": report.bytes_after, "ops": report.ops_after},
        "work_before": report.work_before and report.work_before._asdict(),
        "work_after": report.work_after and report.work_after._asdict(),
        "rules_fired": report.rules_fired,
        "held_back": list(map(dataclasses.asdict, report.held_back)),
        "left": _left(trace),
        "warnings": list(report.warnings),
        "notes": list(report.notes),
        "check": None if report.check is None else _check(report.check),
    }


def _left(trace: Trace | None) -> dict[str, Any]:
    flags, nodes = trace.releasable() if trace else ([], 0)
    ranking = trace.ranking() if trace else []
    return {
        "nodes": trace.held if trace else 0,
        "causes": [{"reason": cause.reason, "flag": cause.flag, "nodes": count} for cause, count in ranking],
        "flags": merged_flags(flags),
        "nodes_folded_by_flags": nodes,
    }


def _check(result: CheckResult) -> dict[str, Any]:
    return {"inputs": len(result.sizes), "outputs": [each.as_dict() for each in result.differences]}
