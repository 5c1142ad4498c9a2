"""What every command's `--json` prints: one document, on one line."""

import msgspec


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())
