import subprocess
import sys

from celery import Celery

from tests.operations.watching import agent_span


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def test_one_trace_runs_from_the_agent_through_queue_and_attempts(watched):
    with agent_span() as agent:
        result = watched.client.call("flaky", {"failures": 1})

    spans = watched.collector.trace(agent, 5)
    (call,) = [each for each in spans if each.name == "execute_tool flaky"]
    assert call.parent_span_id == agent.get_span_context().span_id.to_bytes(8)
    assert attributes(call) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "flaky",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": result.id,
        "callyard.attempt": 2,
    }
    steps = [each for each in spans if each.parent_span_id == call.span_id]
    assert [(each.name, attributes(each).get("error.type")) for each in steps] == [
        ("queue flaky", None),
        ("attempt flaky", "network_error"),
        ("queue flaky", None),
        ("attempt flaky", None),
    ]
    assert call.start_time_unix_nano <= steps[0].start_time_unix_nano
    assert call.end_time_unix_nano == steps[-1].end_time_unix_nano


def test_a_failed_call_is_an_error_span_and_an_untraced_one_has_none(watched):
    untraced = watched.client.call("echo")
    with agent_span() as agent:
        list(watched.client.map("misbehave", [{"how": "raise"}]))

    call = watched.collector.trace(agent, 3)[-1]
    assert (attributes(call)["error.type"], call.status.code) == ("execution", call.status.STATUS_CODE_ERROR)
    assert untraced.id not in str(watched.collector.spans)


def test_a_stock_producers_trace_goes_on(watched):
    with agent_span() as agent, Celery(broker=watched.server.url, set_as_current=False) as app:
        context = agent.get_span_context()
        headers = {"traceparent": f"00-{context.trace_id:032x}-{context.span_id:016x}-01"}
        app.send_task("echo", queue="callyard", headers=headers)
    assert watched.collector.trace(agent, 3)[-1].name == "execute_tool echo"


def test_nothing_of_opentelemetry_is_imported_unless_it_is_used(watched):
    program = """
import sys, redis.asyncio  # which imports the SDK's metrics wherever they are installed
before = set(sys.modules)
import callyard, callyard.runtime.worker, callyard.runtime.celery_app
assert callyard.Client(sys.argv[1]).call("echo").ok
print([name for name in set(sys.modules) - before if name.startswith("opentelemetry")])
"""
    command = [sys.executable, "-c", program, watched.server.url]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"
