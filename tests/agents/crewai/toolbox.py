"""Tools written for CrewAI, served by a worker."""

from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure
from pydantic import BaseModel, Field

from callyard import Toolbox


class Parcel(BaseModel):
    kilos: float = Field(gt=0, description="The weight.")
    express: bool = False


class Postage(BaseTool):
    name: str = "Postage price"
    description: str = "Price a parcel."
    args_schema: type[BaseModel] = Parcel

    def _run(self, kilos: float, express: bool = False) -> float | ToolFailure:
        return kilos * (4 if express else 2) if kilos < 30 else ToolFailure(message="Too heavy.")


@tool("Shout")
def shout(text: str) -> str:
    """Return the text in capitals."""
    return text.upper()


@tool("Whisper")
async def whisper(text: str) -> str:
    """Return the text in small letters."""
    return text.lower()


tools = Toolbox(env=["CREWAI_STORAGE_DIR", "CREWAI_DISABLE_TELEMETRY", "OTEL_SDK_DISABLED"])
for each in (Postage(), shout, whisper):
    tools.add(each)
