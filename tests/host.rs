//! Finding every sandbox on a host, and `watch`.

pub mod finding;
mod losses;
mod neighbours;
mod restarts;
mod risks;
mod service;
pub mod watcher;
mod without_syscalls;

use crate::support::{Subject, Trial, needs_bwrap, needs_lab, needs_runc, needs_runsc, needs_x86};

pub const SUBJECTS: &[Subject] = &[
    ("landlocked", finding::restrict_a_child),
    ("killed-at", service::be_killed),
    ("plant", risks::plant),
    ("checked-plant", without_syscalls::plant),
    ("checked-flood", without_syscalls::flood),
    ("multiplex", risks::multiplex),
    ("hide", risks::hide),
    ("wait-in-calls", risks::wait_in_calls),
    ("random-names", neighbours::take_random_names),
];

pub fn tests() -> Vec<Trial> {
    use finding::*;
    use losses::*;
    use neighbours::*;
    use restarts::*;
    use risks::*;
    use service::*;
    use without_syscalls::*;
    trials![
        bubblewrap_is_set_up_and_then_runs_its_guest if needs_bwrap,
        bubblewrap_is_found_when_it_is_run_by_its_descriptor if needs_bwrap,
        the_commands_of_one_container_are_one_sandbox if needs_runc,
        containers_with_one_id_are_told_apart_by_their_state_folders if needs_runc,
        a_runtime_that_moves_its_child_into_a_watched_cgroup_is_known if needs_runc,
        landlock_is_among_a_roles_privileges if needs_landlock,
        running_containers_are_told_apart_whatever_they_share if needs_lab,
        what_is_beyond_the_learnt_baseline_is_printed_once_and_kept_over_a_restart if needs_bwrap,
        a_reviewed_baseline_is_reloaded_unless_it_is_broken if needs_bwrap,
        a_flood_is_cut_short_and_hides_neither_an_interface_nor_a_kill if needs_bwrap,
        #[full(Lab)]
        #[full(Newest)]
        #[full(Arm)]
        each_planted_call_is_one_event_even_in_the_first_sandbox
            if || needs_bwrap().and(needs_runc()).and(needs_runsc()),
        #[always(Lab)]
        #[always(Newest)]
        #[full(Arm)]
        each_risky_act_is_reported_with_its_process_or_named_as_unseen if needs_bwrap,
        #[full(Lab)]
        #[full(Newest)]
        filters_gates_and_kills_are_seen_and_innocent_work_is_not_risky if needs_bwrap,
        #[full(Lab)]
        a_flood_of_risky_calls_is_folded_and_hides_no_neighbours if needs_bwrap,
        nothing_is_on_the_syscall_tracepoints_and_the_kernels_time_is_served if needs_lab,
        #[full(Lab)]
        a_multiplexer_hides_no_risky_act if || needs_bwrap().and(needs_x86()),
        a_guest_that_floods_and_renames_itself_is_named_once if needs_bwrap,
        only_a_call_that_lasts_is_reported_as_unfinished if needs_bwrap,
        innocent_work_is_new_but_not_risky if needs_bwrap,
        another_name_of_a_learnt_image_or_program_is_judged_at_once if || needs_bwrap().and(needs_runc()),
        a_sandboxs_risks_are_in_its_events_and_in_the_gauges if needs_runc,
        rotated_recordings_add_up_and_survive_a_kill if needs_bwrap,
        old_recordings_are_deleted_and_nothing_else_is,
        a_full_disk_pauses_only_the_recording if needs_bwrap,
        slow_and_oversized_requests_do_not_keep_a_scrape_out if needs_bwrap,
        bad_options_are_refused_before_anything_starts,
        a_reader_that_pauses_at_the_end_gets_every_line if needs_bwrap,
        the_lines_that_a_stalled_reader_leaves_are_counted if needs_bwrap,
        the_lines_after_a_reader_has_gone_are_counted if needs_bwrap,
        a_limit_on_file_size_tears_no_line_and_kills_nothing if needs_bwrap,
        lines_wait_for_a_full_disk_or_are_counted if needs_bwrap,
        baselines_wait_for_a_full_disk_or_are_counted if needs_bwrap,
        an_edit_of_a_baseline_survives_further_learning if needs_bwrap,
        a_flood_of_any_shared_resource_spares_a_hundred_neighbours if needs_bwrap,
        without_a_folder_many_kinds_do_not_make_it_forget_one if needs_bwrap,
        a_sandbox_whose_name_was_lost_is_judged_and_is_no_new_kind if needs_bwrap,
        a_service_manager_is_told_of_each_state,
        the_gap_of_a_restart_lasts_until_the_programs_are_attached,
        a_cgroup_is_followed_when_it_is_emptied_or_made_again,
        recordings_from_a_clock_that_was_ahead_are_the_oldest,
        a_clock_that_was_ahead_does_not_prolong_learning if needs_bwrap,
    ]
}
