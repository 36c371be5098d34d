"""What the producers were told, held against what the tools did."""

from collections import defaultdict

from callyard.retry import MAX_LOSSES


def by_tag(rows, tag_of):
    groups = defaultdict(list)
    for row in rows:
        groups[tag_of(row)].append(row)
    return groups


def judge(tags, results, effects):
    """`results` has every final result that anyone was given, as a dict with its `tag`."""
    told, done = by_tag(results, lambda row: row["tag"]), by_tag(effects, lambda effect: effect.tag)
    for tag in tags:
        if problem := _judge_call(tag, told[tag], done[tag]):
            yield f"{problem}: {tag}"


def _judge_call(tag, results, effects):
    if not results:
        return "lost"
    result = results[0]
    starts = [each.attempt for each in effects if each.event == "start"]
    ends = [each.attempt for each in effects if each.event == "end"]
    if any(each != result for each in results):
        return "more than one final result"
    if any(each.id != result["id"] for each in effects):
        return "ran under another id"
    if result["tool"] == "pay" and len(starts) > 1:
        return "at_most_once call started twice"
    if len(starts) != len(set(starts)):
        return "one attempt started twice"
    if result["status"] != "success":
        return None if _may_fail(result) else f"failed with {result['error']['type']}"
    its_tag, attempt = result["result"]
    if its_tag != tag or attempt not in ends:
        return "succeeded without running"
    if attempt != max(starts):
        return "result of an attempt that was taken away"
    return None


def _may_fail(result):
    if result["tool"] == "pay":
        return result["error"]["type"] == "outcome_unknown"
    return result["error"]["type"] == "worker_lost" and result["attempts"] >= MAX_LOSSES
