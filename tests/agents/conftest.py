import os
import uuid

import pytest

from callyard import Client
from tests.agents.story import small_refunds

# CrewAI needs an environment of its own. Name its folder on the command line to run its tests.
collect_ignore = ["crewai"]

os.environ |= {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


@pytest.fixture
def caller():
    return uuid.uuid4().hex


@pytest.fixture
def view(client, caller):
    """The shared fleet as one new caller sees it. It leaves nothing at the gate."""
    view = client.bind(caller=caller)
    yield view
    for approval in view.approvals():
        view.cancel(approval.id)
    view.revoke("refund")


@pytest.fixture
def asked():
    return []


@pytest.fixture
def supervised(fleet, caller, asked):
    """A view whose approver allows refunds of up to 10."""

    def approver(call):
        asked.append(call.arguments)
        return small_refunds(call)

    with Client(fleet.server.url, approver=approver) as client:
        yield client.bind(caller=caller)
