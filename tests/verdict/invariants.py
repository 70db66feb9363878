"""What must hold for every judgement, whatever was measured."""

from leakbench.model.pools import live_bytes
from leakbench.verdict.accounts import counts_both_allocators
from leakbench.verdict.trend import theil_sen
from leakbench.verdict.views import by_process, live_views

ACCOUNTS = ("own", "live", "unwritten", "garbage", "reserve", "remainder", "holders", "lost", "no_holder")


def assert_invariants(judgement, series):
    assert_the_books_balance(judgement)
    assert_no_holder_is_overcharged(judgement)
    assert_the_answer_states_its_evidence(judgement)
    assert_a_flat_total_is_under_the_floor(judgement, series)


def assert_the_books_balance(judgement):
    assert judgement.balance or judgement.verdict == "inconclusive", "a verdict has no balance"
    for balance in judgement.balance:
        in_use = balance.live + balance.remainder
        assert balance.own == in_use + balance.unwritten + balance.garbage + balance.reserve, balance
        assert in_use == balance.holders + balance.lost + balance.no_holder, balance
    if len(judgement.balance) > 1:
        tree, *processes = judgement.balance
        for account in ACCOUNTS:
            assert getattr(tree, account) == sum(getattr(process, account) for process in processes), account


def assert_no_holder_is_overcharged(judgement):
    for balance in judgement.balance[1:] or judgement.balance:
        assert 0 <= balance.holders + balance.lost <= max(0, balance.live + balance.remainder), balance
    accused = [holder for holder in judgement.holders if holder.accused]
    if judgement.verdict not in ("leak", "inconclusive"):
        assert accused == [], "a clean verdict accuses a holder"
    # Stages that ran one after another each have holders, and the rate is that of the worst stage.
    if judgement.verdict == "leak" and accused:
        fastest = max(holder.bytes_per_step for holder in accused)
        assert fastest <= judgement.growth.value * 1.001, "a holder grew faster than the job"


def assert_the_answer_states_its_evidence(judgement):
    assert (judgement.evidence is not None) == (judgement.verdict == "leak"), judgement.evidence
    if judgement.verdict != "leak":
        assert bool(judgement.doubts) == (judgement.verdict == "inconclusive"), judgement.doubts
    kinds = {holder.kind for holder in judgement.holders if holder.accused}
    if judgement.evidence == "holder":
        assert "container" in kinds, kinds
    if "lost" in kinds:
        assert "lost" in judgement.rules, "memory is called lost without proof"
    if "native" in kinds:
        assert "kept-natively" in judgement.rules, "native code is blamed without proof"


def assert_a_flat_total_is_under_the_floor(judgement, series):
    """Adds up the raw counters of the last quarter of a run, without the judge's tracks."""
    views = [view for view in live_views(series) if view[0] >= 0.75 * series.steps]
    if judgement.verdict != "flat" or judgement.floor is None or len(views) < 4:
        return
    lasting = [dict(readings) for readings in by_process(views).values() if len(readings) == len(views)]
    counted = [readings for readings in lasting if all(map(counts_both_allocators, readings.values()))]
    total = [(step, sum(live_bytes(readings[step]) for readings in counted)) for step, _ in views]
    assert theil_sen(total).low <= judgement.floor, "the total surely rises faster than the floor"
