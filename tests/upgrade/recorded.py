"""What the fixture was made with. Both releases import this."""

TOKEN = "token-of-the-stored-format-fixture"


def nested(depth):
    inner = {"type": "string"}
    for _ in range(depth):
        inner = {"type": "object", "properties": {"next": inner}}
    return {"anyOf": [inner]}
