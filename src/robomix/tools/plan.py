"""`robomix plan` as a function."""

from robomix.mixture import Mixture, Plan
from robomix.mixture.config import MixtureSource


def plan(
    mixture: MixtureSource | Mixture,
    samples: int | None = None,
    *,
    skip_broken: bool = False,
    tasks: bool = True,
) -> Plan:
    """Describe each dataset of a mixture (its head, share and split), and list the tasks.

    >>> {dataset["name"]: dataset["share"] for dataset in robomix.plan("mixture.yaml")["datasets"]}

    Args:
        mixture: a `Mixture`, or anything that `Mixture.open` takes.
        samples: also report how many epochs of each dataset and task this many samples amount to.
        skip_broken: leave out broken datasets, if `mixture` is not open yet.
        tasks: whether to list the tasks. That reads each dataset's prompts once.

    Returns:
        What `robomix plan --json` prints.
    """
    if not isinstance(mixture, Mixture):
        mixture = Mixture.open(mixture, skip_broken=skip_broken)
    return mixture.plan(samples, tasks=tasks)
