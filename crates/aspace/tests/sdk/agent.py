"""A program for `aspace a2a work --json`, which does what the message's text says."""

import json
import sys
import time


def say(**output):
    print(json.dumps(output), flush=True)


request = json.load(sys.stdin)
text = request["message"]["parts"][0]["text"]
if request["history"]:
    say(text=f"{text}, said {request['caller']['name']}")
elif text == "ask":
    say(ask="which one?")
elif text == "linger":
    say(status="lingering")
    time.sleep(120)
else:
    say(text="you said ")
    time.sleep(0.1)
    say(text=text)
