"""The rules, in the order in which the judge applies them. docs/rules.md has the same list.

The books open with each track's state taken from its trend alone. A rule is a function that changes the
books, and its name here is the one that results store.
"""

from collections.abc import Callable

from leakbench.verdict.books import Books
from leakbench.verdict.rules import (
    bounded,
    containers,
    doubts,
    ending,
    garbage,
    moves,
    peaks,
    proof,
    reclaimable,
    shapes,
    totals,
)

Rule = Callable[[Books], None]

RULES: dict[str, Rule] = {
    # What grows
    "limit-fits": containers.accept_limits_that_fit,
    "harmless-containers": containers.subtract_harmless_containers,
    "no-more-than-the-process": containers.charge_no_more_than_the_process_grew,
    "growing-container": containers.accuse_containers_that_noise_hides,
    "early-jumps": shapes.add_the_jumps_before_the_first_collection,
    "page-by-page": shapes.accuse_a_remainder_that_rises_page_by_page,
    "unused-address-space": shapes.excuse_unused_address_space,
    "counted-once": shapes.count_mapped_bytes_once,
    "small-and-unsteady": shapes.ignore_small_unsteady_growth,
    "freed-by-collections": garbage.excuse_what_collections_free,
    "whole-job": totals.judge_the_total_of_the_processes,
    "moved-between-pools": moves.offset_what_moves_between_pools,
    "moved-between-processes": moves.offset_what_moves_between_processes,
    # Who keeps it
    "lost": proof.accept_that_it_is_lost,
    "inferred-holder": containers.infer_the_holder_of_unweighed_bytes,
    "kept-natively": proof.accept_that_native_code_keeps_it,
    # What keeps it from being called a leak yet
    "awaits-collection": garbage.doubt_growth_that_no_collection_has_seen,
    "count-failed": doubts.doubt_a_process_whose_count_failed,
    "warming-up": doubts.doubt_small_growth_in_a_short_run,
    "levelling-off": doubts.doubt_a_container_that_keeps_slowing,
    "only-started": doubts.doubt_a_process_that_has_only_started,
    "may-restart": doubts.doubt_a_worker_that_was_replaced,
    # Growth that is no leak
    "plateau": bounded.record_plateaus,
    "came-to-rest": bounded.record_growth_that_came_to_rest,
    "block-being-filled": bounded.foresee_blocks_that_are_being_filled,
    "shared-block-being-filled": bounded.foresee_shared_blocks_that_are_being_filled,
    "size-when-full": bounded.foresee_the_size_of_full_containers,
    "copy-on-write": bounded.record_copy_on_write,
    "garbage": reclaimable.record_garbage,
    "allocator-reserve": reclaimable.record_what_allocators_keep,
    "file-pages": reclaimable.record_file_pages,
    # What keeps it from being called clean
    "no-plateau": doubts.doubt_a_plateau_that_keeps_its_pace,
    "level-to-the-end": ending.doubt_growth_in_the_last_samples,
    "peaks-climb": peaks.doubt_peaks_that_climb,
    "too-noisy": doubts.doubt_a_floor_that_would_hide_any_leak,
    "brief-helper": doubts.excuse_helpers_that_have_ended,
    "still-rising": doubts.doubt_what_still_rises,
    "hit-a-limit": doubts.doubt_a_run_that_hit_a_limit,
    "interrupted": doubts.doubt_a_run_that_was_interrupted,
    "counter-lost": doubts.doubt_counters_that_were_lost,
    "outside-the-tree": doubts.doubt_a_job_outside_the_tree,
    # Remarks, which leave the verdict as it is
    "faster-before": doubts.remark_on_faster_growth_before_a_leak,
    "ended-on-proof": doubts.remark_on_a_run_that_ended_on_proof,
    "short-run": doubts.remark_on_a_leak_in_a_short_run,
}
