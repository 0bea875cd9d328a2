"""The untidiness that reading works around. Kind to (what is said, how to mend it)."""

ODDITIES = {
    "no_listing": (
        "meta/ lists no episodes, so the {} found in the rows are used.",
        "Restore meta/episodes.jsonl or meta/episodes/.",
    ),
    "no_tasks": (
        "meta/ has no task table, so each episode's first task in {} is its prompt.",
        "Restore meta/tasks.jsonl or meta/tasks.parquet.",
    ),
    "unlisted": (
        "rows are left over for episodes that meta/ does not list ({}); they are not used.",
        'Delete them, or name them under "episodes" to use them.',
    ),
    "duplicate_file": (
        "some episodes are stored twice; these copies are not used: {}.",
        "Delete the copies.",
    ),
    "stray_file": (
        "unreadable files that no listed episode needs are ignored: {}.",
        "Delete them.",
    ),
    "renumbered": (
        "episode_index in the rows differs from the file's name ({}); "
        "the names are used, as only they give every episode.",
        "Rewrite episode_index in those files.",
    ),
    "no_episode_column": (
        "there is no episode_index column ({}); episodes follow the file names and listed lengths.",
        "Add the column.",
    ),
    "empty_episode": (
        "episodes listed with no frames are skipped: {}.",
        "Remove them from meta/.",
    ),
    "wrong_path": (
        "data_path and the episode list do not lead to the rows ({}); the rows are used as found.",
        "Correct data_path in meta/info.json, or the episodes' file numbers.",
    ),
    "wrong_length": (
        "listed lengths differ from the rows ({}); the rows are used.",
        "Correct the lengths in meta/.",
    ),
    "stale_totals": (
        "meta/info.json has {}; the rows are used.",
        "Correct the totals.",
    ),
    "row_order": (
        "the rows of episodes {} are out of order; they are sorted by frame_index.",
        "Sort the rows.",
    ),
    "frame_gaps": (
        "frame_index does not count up from 0 in episodes {}; the rows are taken as consecutive "
        "frames, and matched to video frames in that order.",
        "If rows were removed, cut the videos to match, or exclude those episodes.",
    ),
}
