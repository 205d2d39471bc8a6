//! Finding every sandbox on a host, and `watch`.

mod finding;
mod service;
pub mod watcher;

use crate::support::{Subject, Trial, needs_bwrap, needs_lab, needs_runc};

pub const SUBJECTS: &[Subject] =
    &[("landlocked", finding::restrict_a_child), ("killed-at", service::be_killed)];

pub fn tests() -> Vec<Trial> {
    use finding::*;
    use service::*;
    trials![
        bubblewrap_is_set_up_and_then_runs_its_guest if needs_bwrap,
        the_commands_of_one_container_are_one_sandbox if needs_runc,
        a_runtime_that_moves_its_child_into_a_watched_cgroup_is_known if needs_runc,
        landlock_is_among_a_roles_privileges if needs_landlock,
        running_containers_are_told_apart_whatever_they_share if needs_lab,
        what_is_beyond_the_learnt_baseline_is_printed_once_and_kept_over_a_restart if needs_bwrap,
        a_reviewed_baseline_is_reloaded_unless_it_is_broken if needs_bwrap,
        a_flood_is_cut_short_and_hides_neither_an_interface_nor_a_kill if needs_bwrap,
        rotated_recordings_add_up_and_survive_a_kill if needs_bwrap,
        old_recordings_are_deleted_and_nothing_else_is,
        a_full_disk_pauses_only_the_recording if needs_bwrap,
        slow_and_oversized_requests_do_not_keep_a_scrape_out if needs_bwrap,
        bad_options_are_refused_before_anything_starts,
    ]
}
