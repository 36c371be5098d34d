"""Tools with the names that the saved sample's calls use."""

from callyard import Toolbox

tools = Toolbox()


def plain(tag: str) -> dict:
    return {"tag": tag}


for name in ("plain", "once", "limited", "each", "gated"):
    tools.add(plain, name=name)
