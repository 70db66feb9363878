"""Holds a result against the planted truth. The tests and the benchmark both score this way."""

from calibration.planted import Truth

RATE_TOLERANCE = 0.1
PLATEAU_TOLERANCE = 0.2


def rate_error(truth: Truth, result: dict):
    """As a share of the planted rate; None where there is no rate to compare."""
    if truth.rate is None or result["verdict"] != "leak":
        return None
    first = result["judgement"]["findings"][0]
    is_total = first["unit"] == "bytes" and not truth.has_overhead
    rate = result["bytes_per_step"] if is_total else first["rate"]["value"]
    return abs(rate / truth.rate - 1)


def mistakes(truth: Truth, result: dict):
    if (result["verdict"], result["cause"]) != (truth.verdict, truth.cause):
        why = result["cause"] or result["reason"]
        return [f"{result['verdict']} ({why}), not {truth.verdict} ({truth.cause})"]
    if truth.cause is None:
        return []
    first = result["judgement"]["findings"][0]
    wrong = []
    if truth.process not in first["process"] or (truth.process != "main" and "main" in first["process"]):
        wrong.append(f"names {first['process']}, not {truth.process}")
    if (rate_error(truth, result) or 0) > RATE_TOLERANCE:
        wrong.append(f"the rate is off by {rate_error(truth, result):.0%}")
    if truth.plateau and abs(first["amount"] / truth.plateau - 1) > PLATEAU_TOLERANCE:
        wrong.append(f"the plateau is {first['amount']}, not {truth.plateau}")
    return wrong


def holder_mistakes(held, result: dict, output: str):
    """`held` is a record of `held.py`."""
    verdict = "bounded" if held.limit else "leak"
    if result["verdict"] != verdict or not result["holders"]:
        return [f"{result['verdict']} with {len(result['holders'])} holders, not {verdict}"]
    first = result["holders"][0]
    checks = {
        "kind": first["kind"] == ("container" if held.path else "lost"),
        "path": (first["path"] or "").endswith(held.path or ""),
        "limit": first["limit"] == held.limit,
        "package": first["package"] == held.package,
        "process": first["process"].startswith(held.process),
        "words": held.says in output,
    }
    return [f"the {name} is wrong" for name, right in checks.items() if not right]
