"""Reading what the player's endpoints send, and what its page shows."""

import base64
import io
import json
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
from PIL import Image

from tests.support.video import read_number


def packed(app, path, **params):
    """The header and the bytes of a binary answer."""
    reply = app.request("GET", f"{path}?{urlencode(params)}")
    assert reply.status == 200, reply.body
    end = 4 + int.from_bytes(reply.body[:4], "little")
    return json.loads(reply.body[4:end]), reply.body[end:]


def pixels(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))


def images(app, dataset, episode, first=0, count=1, mode="converted"):
    """For each frame and camera, the pixels or the reason why there are none."""
    query = {"dataset": dataset, "episode": episode, "first": first, "count": count, "mode": mode}
    header, data = packed(app, "/api/player/images", **query)
    file = io.BytesIO(data)
    return [
        [item if isinstance(item, str) else pixels(file.read(item)) for item in frame]
        for frame in header["frames"]
    ]


def curves(app, dataset, episode, group, mode="converted", first=0):
    """`(frames, dims)` values."""
    query = {"dataset": dataset, "episode": episode, "group": group, "mode": mode, "first": first}
    header, data = packed(app, "/api/player/curves", **query)
    return np.frombuffer(data, header["type"]).reshape(header["count"], -1)


def number_in(data_url):
    """The number that a canvas shows, from its `toDataURL()`."""
    return read_number(pixels(base64.b64decode(data_url.partition(",")[2])))


def shown_numbers(page):
    """The number that each camera of the page shows."""
    urls = page.eval_on_selector_all(".cameras canvas", "all => all.map(c => c.toDataURL())")
    return list(map(number_in, urls))


def follow_largest_spike(page, app):
    """Click from the loss curve to the worst sample, and then to that sample's largest action.

    Returns the sample's dataset, episode and frame, and the frame that the player then shows.
    """

    def cursor():
        return int(page.locator(".cameras[data-frame]").get_attribute("data-frame"))

    page.goto(app.url("/loss"))
    page.locator(".spikes tbody a").first.click()
    links = page.locator(".batch-sample").first.get_by_role("link")
    links.first.click()
    frame, query = cursor(), dict(parse_qsl(urlsplit(page.url).query))
    page.get_by_role("link", name="Back to step").click()
    links.last.click()
    return {"dataset": query["dataset"], "episode": int(query["episode"]), "frame": frame}, cursor()
