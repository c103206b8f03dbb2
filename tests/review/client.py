"""A stand-in for the review page, which speaks its HTTP protocol."""

import json
import re
import uuid

ORIGIN = "http://127.0.0.1:8000"
BASE_URL = f"{ORIGIN}/token/"
PIXEL_AREA_MM2 = 0.2**2


class Tab:
    """A browser tab that shows one study of one image. `study` is what is on its screen."""

    def __init__(self, client, key):
        self.client = client
        self.url = f"studies/{key}"
        self.reload()

    def reload(self):
        self.study = self.client.get(self.url).json()
        return self.study

    def build_request(self, **action):
        if action["kind"] in ("decide", "stroke"):
            action["image"] = self.study["images"][0]["name"]
        return {"id": str(uuid.uuid4()), "revision": self.study["revision"], "action": action}

    def post(self, request):
        return self.client.post(f"{self.url}/actions", json=request)

    def try_action(self, **action):
        return self.post(self.build_request(**action))

    def submit(self, **action):
        response = self.try_action(**action)
        assert response.status_code == 200, response.text
        self.study = response.json()["study"]
        return self.study

    def grade(self, level, task="bac"):
        return self.submit(kind="grade", task=task, level=level)

    def decide(self, index, accepted, task="mass"):
        return self.submit(kind="decide", task=task, lesion=self.get_cards(task)[index]["id"], accepted=accepted)

    def draw(self, points, radius, task="mass", erase=False):
        return self.submit(kind="stroke", task=task, points=points, radius=radius, erase=erase)

    def get_cards(self, task="mass"):
        return [card for card in self.study["images"][0]["findings"] if card["task"] == task]

    def get_reviewed(self, column):
        return (self.study["read"] or {"cells": {}})["cells"].get(f"reviewed_{column}")

    def get_grading(self, task="bac"):
        gradings = (self.study["read"] or {"gradings": []})["gradings"]
        return next((grading for grading in gradings if grading["task"] == task), None)


def read_page_index(client):
    """Return the study index that the page is served with."""
    return json.loads(re.search(r'id="listing-data"[^>]*>(.*?)</script>', client.get("").text)[1])
