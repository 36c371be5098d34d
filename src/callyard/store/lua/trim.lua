-- Keep delivered results and the audit trail within their age and bytes. Returns 1 if there is more to do.
local most = info('memory', 'maxmemory') or 0
local function budget(bytes, share_of_memory)
  return most > 0 and min(bytes, most * share_of_memory) or bytes
end

local function trim_results()
  local bytes, allowed, removed = total('delivered_bytes'), budget(request.result_bytes, 0.25), 0
  while removed < 1000 do
    local entry = run('LINDEX', $DELIVERED, 0)
    entry = entry and cmsgpack.unpack(entry)
    if not entry or (bytes <= allowed and entry.at + keep_ms * 1000 > now) then return false end
    local names = {}
    for _, id in ipairs(entry.ids) do
      if may_remove(id) then
        names[#names + 1], names[#names + 2], names[#names + 3] = $CALL .. id, $RESULT .. id, $ARGUMENTS .. id
      end
    end
    bulk('UNLINK', nil, names)
    bulk('ZREM', $FAILED, entry.ids)
    run('LPOP', $DELIVERED)
    bytes, removed = run('HINCRBY', $TOTALS, 'delivered_bytes', -entry.bytes), removed + #entry.ids
  end
  return true
end

local function trim_audit()
  local bytes, allowed = total('audit_bytes'), budget(request.audit_bytes, 0.1)
  local oldest_ms, freed, removed = (now - request.audit_ttl) / 1000, 0, 0
  for _, entry in ipairs(run('XRANGE', $AUDIT, '-', '+', 'COUNT', bytes > allowed and 200 or 1)) do
    if bytes - freed <= allowed and tonumber(string.match(entry[1], '%d+')) > oldest_ms then break end
    freed, removed = freed + #entry[2][2], removed + 1
  end
  if removed == 0 then return false end
  run('XTRIM', $AUDIT, 'MAXLEN', run('XLEN', $AUDIT) - removed)
  run('HINCRBY', $TOTALS, 'audit_bytes', -freed)
  return true
end

fold_tallies()
run('ZREMRANGEBYSCORE', $FAILED, '-inf', now - keep_ms * 1000)
local more_results, more_audit = trim_results(), trim_audit()
return (more_results or more_audit) and 1 or 0
