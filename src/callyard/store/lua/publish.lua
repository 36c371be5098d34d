-- Add or replace catalog entries, or forget some.
for index, tool in ipairs(request.tools) do
  if not (request.keep_newer and run('HEXISTS', $CATALOG, tool.name) == 1) then
    run('HSET', $CATALOG, tool.name, ARGV[index + 2])
    run(tool.gated and 'SADD' or 'SREM', $GATED, tool.name)
  end
end
fold_tallies()
for _, name in ipairs(request.forget) do
  run('HDEL', $CATALOG, name)
  run('SREM', $GATED, name)
  local open = run('HMGET', $STATS .. name, 'queued', 'running', 'retrying', 'blocked', 'awaiting_approval')
  local count = 0
  for _, calls in ipairs(open) do count = count + (tonumber(calls) or 0) end
  if count == 0 then
    run('DEL', $STATS .. name)
    run('SREM', $COUNTED, name)
  end
end
run('HSET', $TOTALS, 'approval_expires', request.approval_expires)
-- The time and not a counter, which would repeat itself after Redis lost its data.
run('HSET', $TOTALS, 'catalog', now)
