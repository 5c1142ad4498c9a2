import json
import urllib.error
import urllib.request


def post(served, body, key="any"):
    """One chat call to a `serve` process: the response, read and closed, whatever its status."""
    headers = {"authorization": f"Bearer {key}"}
    request = urllib.request.Request(f"{served.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    try:
        response = urllib.request.urlopen(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        response.read()
        return response
