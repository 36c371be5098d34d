-- Keep the webhook stream: a group for each address that some worker has, and the entries that some group needs.
-- Returns how many entries the byte budget cost, and 1 if there is more to do.
local PAGE = 200

-- An operator may have deleted the stream, to be rid of a backlog.
if run('EXISTS', $HOOKS) == 0 and run('DEL', $HOOKED) == 1 then run('HDEL', $TOTALS, 'hook_bytes') end
for _, group in ipairs(request.groups) do
  if run('ZADD', $HOOKED, now, group) == 1 then redis.pcall('XGROUP', 'CREATE', $HOOKS, group, '$$', 'MKSTREAM') end
end
for _, group in ipairs(run('ZRANGE', $HOOKED, '-inf', now - request.linger, 'BYSCORE')) do
  run('ZREM', $HOOKED, group)
  run('XGROUP', 'DESTROY', $HOOKS, group)
end
if run('EXISTS', $HOOKED) == 0 then
  if run('UNLINK', $HOOKS) == 1 then run('HDEL', $TOTALS, 'hook_bytes') end
  return {0, 0}
end

local function precedes(id, other)
  local ms, serial = string.match(id, '(%d+)-(%d+)')
  local other_ms, other_serial = string.match(other, '(%d+)-(%d+)')
  if ms ~= other_ms then return tonumber(ms) < tonumber(other_ms) end
  return tonumber(serial) < tonumber(other_serial)
end

-- The first entry that some group has yet to read or to acknowledge.
local needed
for _, fields in ipairs(run('XINFO', 'GROUPS', $HOOKS)) do
  local group = {}
  for index = 1, #fields, 2 do group[fields[index]] = fields[index + 1] end
  local first = run('XPENDING', $HOOKS, group.name)[2]
  if not first then
    local unread = run('XRANGE', $HOOKS, '(' .. group['last-delivered-id'], '+', 'COUNT', 1)[1]
    first = unread and unread[1]
  end
  if first and (not needed or precedes(first, needed)) then needed = first end
end

local most = info('memory', 'maxmemory') or 0
local excess = total('hook_bytes') - (most > 0 and min(request.bytes, most * 0.1) or request.bytes)
local last = needed and excess <= 0 and '(' .. needed or '+'
local freed, removed, lost = 0, 0, 0
for _, entry in ipairs(run('XRANGE', $HOOKS, '-', last, 'COUNT', PAGE)) do
  if needed and not precedes(entry[1], needed) then
    if freed >= excess then break end
    lost = lost + 1
  end
  freed, removed = freed + #entry[2][2], removed + 1
end
if removed > 0 then
  run('XTRIM', $HOOKS, 'MAXLEN', run('XLEN', $HOOKS) - removed)
  run('HINCRBY', $TOTALS, 'hook_bytes', -freed)
end
return {lost, removed == PAGE and 1 or 0}
