"""`merge`: a mixture as one LeRobot dataset, for trainers that take no other.

It reads through entries and `EpisodeSource` alone, so it converts every format that robomix reads.
"""

from robomix.tools.merge.merging import Merge, MergeRecord, merge

__all__ = ["Merge", "MergeRecord", "merge"]
