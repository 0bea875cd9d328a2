"""Episodes with planted faults in their actions."""

import numpy as np

import robomix

FAULTS = ("mirrored", "delayed", "shuffled", "swapped")


def recorded(root):
    """A dataset's episodes, as `MemorySource` takes them."""
    [entry] = robomix.Mixture.open({"datasets": [{"root": root}], "val_split_ratio": 0}).robots
    whole = entry.whole
    return [
        {
            "action": entry.values("actions")[first:stop],
            "observation.state": entry.values("state")[first:stop],
            "task": entry.prompts([first])[0],
        }
        for first, stop in zip(whole.first_rows, whole.first_rows + whole.lengths, strict=True)
    ]


def spoil(episode, fault, delay, seed):
    """With the first dimension reversed, the actions `delay` frames late or in a random order, or
    their first two dimensions exchanged."""
    actions = np.array(episode["action"])
    if fault == "mirrored":
        actions[:, 0] *= -1
    elif fault == "delayed":
        actions = actions[np.maximum(np.arange(len(actions)) - delay, 0)]
    elif fault == "shuffled":
        np.random.default_rng(seed).shuffle(actions)
    else:
        actions[:, [0, 1]] = actions[:, [1, 0]]
    return episode | {"action": actions}
