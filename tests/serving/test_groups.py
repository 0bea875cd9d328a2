import numpy as np
import pytest

import robomix
from tests.support.motions import CHUNK, FRAMES, STEPS, opened, stored
from tests.support.runs import replaying, tiny_run


@pytest.mark.parametrize("space", [{}, {"relative": True, "rotation": "quat_wxyz"}])
def test_each_robot_of_a_head_is_served_its_own_numbers(tmp_path, space):
    ways = {form: stored(form, n) for n, form in enumerate(["matrix", "rot6d_columns"], start=1)}
    mixture = opened(*(way[0] for way in ways.values()), action_space=space, n_obs_history=2)
    tiny_run(mixture, tmp_path, steps=1, images=False, chunk_size=CHUNK)
    policy = robomix.Policy.load(tmp_path, which="last", device="cpu")
    policy.warm_up()
    batch = next(robomix.Stream(mixture, policy.bundle, 8, image_size=None))
    places = [
        (ways[n.split()[0]], f) for n, f in zip(batch["dataset"], batch["frame"], strict=True)
    ]
    sent = [
        {"dataset": way[0]["name"], "prompt": "", "state": way[2][max(f - 1, 0) : f + 1]}
        for way, f in places
    ]
    with replaying(batch) as seen:
        replies = policy.infer_batch(sent)
    np.testing.assert_allclose(seen["state"], batch["state"], atol=1e-5)
    for reply, (way, frame) in zip(replies, places, strict=True):
        recorded = np.delete(way[1], 1, axis=1)[STEPS.reshape(FRAMES, CHUNK)[frame]]
        np.testing.assert_allclose(reply["actions"], recorded, atol=2e-3)
